const runAgent = require('./run-agent.cjs');

runAgent(require('coderun-agent')).then(console.log);
