import * as sdk from 'coderun-agent';
import runAgent from '../../../run-agent.cjs';

export async function POST() {
  return new Response(await runAgent(sdk));
}
