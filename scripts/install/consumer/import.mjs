import * as sdk from 'coderun-agent';
import runAgent from './run-agent.cjs';

runAgent(sdk).then(console.log);
