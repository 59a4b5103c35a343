import { parseScript } from '../endpoint/script.mjs';

export const WARM_UP_SCRIPT = 'turns=4,tokens=300';

// `width` is the number of concurrent runs. `per` is the unit for which CPU time is reported.
export const workloads = {
  cold: { script: 'turns=1,tokens=20', runs: 1, width: 1, per: 'run', cold: true },
  burst: { script: 'turns=0,tokens=4000', runs: 10, width: 1, per: 'token' },
  paced: { script: 'turns=0,tokens=150,gap=25', runs: 150, width: 150, per: 'token' },
  turns: { script: 'turns=20,tokens=20', runs: 20, width: 1, per: 'turn' },
  long: { script: 'turns=150,tokens=20', runs: 1, width: 1, per: 'turn', outputBytes: 5000 },
  fleet: { script: 'turns=2,tokens=50,wait=500', runs: 1000, width: 1000, per: 'run' },
};

export function countUnits({ script, runs = 1, per = 'run' }) {
  const { tokens, turns } = parseScript(script);
  const unitsPerRun = { run: 1, token: tokens, turn: turns + 1 };
  return runs * unitsPerRun[per];
}
