import { spawnSync } from 'node:child_process';
import { generateOutputTokens, parseScript } from '../endpoint/script.mjs';
import { resolveBenchPath } from '../lib/environment.mjs';
import { printTable, reportMissedTargets } from '../lib/harness.mjs';
import { createToolOutput, toolSpecs } from '../lib/tools.mjs';
import { countUnits, WARM_UP_SCRIPT, workloads } from '../lib/workloads.mjs';

const WORKLOAD_NAMES = ['burst', 'turns', 'long'];

export const help = `coderun-core from Rust, beside rig, on the workloads ${WORKLOAD_NAMES.join(', ')}
  It builds bench/rust in release mode, always with this checkout's core. The target is a lead of 1x or more.
  --check             exit 1 if the target is missed`;

export const options = { check: { type: 'boolean' } };

export function buildExecutable() {
  const flags = ['--release', '--locked', '--target-dir', 'target'];
  const { status } = spawnSync('cargo', ['build', ...flags], {
    cwd: resolveBenchPath('rust'),
    stdio: ['ignore', 2, 2],
  });
  if (status !== 0) throw new Error(`"cargo build" failed in bench/rust with exit code ${status}.`);
  return resolveBenchPath('rust/target/release/coderun-bench');
}

/** Adds the fields of `Job` in rust/src/main.rs, which lib/measure.mjs derives from `workload` at run time. */
export function expandWorkload(workload) {
  const script = parseScript(workload.script);
  return {
    ...workload,
    warmUpScript: WARM_UP_SCRIPT,
    tools: toolSpecs,
    toolOutput: createToolOutput(workload.outputBytes),
    runCount: workload.runs,
    unitCount: countUnits(workload),
    expected: { output: generateOutputTokens(script).join(''), deltas: script.tokens, calls: script.turns },
  };
}

export async function runSuite(values, harness) {
  const executable = buildExecutable();
  const missedTargets = [];
  for (const name of WORKLOAD_NAMES) {
    const workload = expandWorkload(workloads[name]);
    const table = await harness.compareJobs({
      'coderun-core': { implementation: 'coderun-core', executable, workload },
      rig: { implementation: 'rig', executable, workload },
    });
    printTable(`rust, ${name}: cpuUs per ${workload.per}`, table, 2);
    const speedup = table.rig.cpuUs / table['coderun-core'].cpuUs;
    console.log(`lead over rig: cpuUs ${speedup.toFixed(1)}x`);
    if (speedup < 1) missedTargets.push(name);
  }
  reportMissedTargets(values, missedTargets);
}
