import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import {
  existsSync,
  mkdirSync,
  mkdtempDisposableSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { createCleanEnvironment } from '../lib/environment.mjs';
import { computeMedian, mapValues, parsePositiveInteger, printTable, reportMissedTargets } from '../lib/harness.mjs';

const TIME_TARGET = 0.2;
const MEMORY_TARGET_MB = 10;
// CommonJS has a shorter startup time than an ES module.
const MINIMAL_SCRIPT = "require('node:child_process').spawnSync('true');\n";

export const help = `the time of "agent-runtime run -- true", and its peak memory while it drains a large output
  The targets are at most ${TIME_TARGET}x a minimal Node script that spawns true, and under ${MEMORY_TARGET_MB} MB.
  Records are synced to disk, so the time depends on the disk that TMPDIR is on.
  --starts <n>        starts of each program (100)
  --megabytes <n>     MiB of output to drain (1024)
  --check             exit 1 if a target is missed`;

export const options = {
  starts: { type: 'string', default: '100' },
  megabytes: { type: 'string', default: '1024' },
  check: { type: 'boolean' },
};

/** Creates the symlinks that `npm install` would create in `directory`. Returns the path of the agent-runtime link. */
function linkPackage(packageDirectory, directory) {
  const { name, bin } = JSON.parse(readFileSync(join(packageDirectory, 'package.json'), 'utf8'));
  const binPath = join(directory, 'node_modules/.bin/agent-runtime');
  mkdirSync(join(binPath, '..'), { recursive: true });
  symlinkSync(packageDirectory, join(directory, 'node_modules', name));
  symlinkSync(join('..', name, bin['agent-runtime']), binPath);
  return binPath;
}

function timeCommand([program, ...args], spawnOptions) {
  const startTime = performance.now();
  const { status } = spawnSync(program, args, { ...spawnOptions, stdio: 'ignore' });
  if (status !== 0) throw new Error(`${program} failed with exit code ${status}.`);
  return performance.now() - startTime;
}

function measureWallTimes(binPath, nodePath, sampleCount, spawnOptions) {
  writeFileSync(join(spawnOptions.cwd, 'minimal.cjs'), MINIMAL_SCRIPT);
  const commands = {
    'agent-runtime': [binPath, 'run', '--', 'true'],
    'minimal Node script': [nodePath, 'minimal.cjs'],
    'true alone': ['true'],
  };
  // Interleaving the commands distributes system noise evenly across them.
  const timeAllCommands = () => mapValues(commands, (argv) => timeCommand(argv, spawnOptions));
  // The first sample warms the caches and is discarded.
  timeAllCommands();
  const samples = Array.from({ length: sampleCount }, timeAllCommands);
  const timesByCommand = mapValues(commands, (_, name) => samples.map((sample) => sample[name]).sort((a, b) => a - b));
  const nodeMedianMs = computeMedian(timesByCommand['minimal Node script']);
  return mapValues(timesByCommand, (sortedTimes) => {
    const medianMs = computeMedian(sortedTimes);
    return { medianMs, p90Ms: sortedTimes[Math.floor(sampleCount * 0.9)], vsNode: medianMs / nodeMedianMs };
  });
}

function readPeakRssMb(pid) {
  const [, kibibytes] = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'));
  return (Number(kibibytes) * 1024) / 1e6;
}

/** The command blocks after writing its output, so that VmHWM can be read from /proc before the processes exit. */
async function measurePeakMemory(binPath, megabytes, spawnOptions) {
  const script = `dd if=/dev/zero bs=1048576 count=${megabytes} && echo $PPID >pid && mv pid drained &&
    while [ -e drained ]; do sleep 0.05; done`;
  const child = spawn(binPath, ['run', '--', 'sh', '-c', script], {
    ...spawnOptions,
    stdio: ['ignore', 'pipe', 'ignore'],
  });
  const stdoutPromise = text(child.stdout);
  const closePromise = once(child, 'close');
  const pidFile = join(spawnOptions.cwd, 'drained');
  while (!existsSync(pidFile)) {
    if (child.exitCode !== null || child.signalCode) {
      throw new Error(`agent-runtime exited before draining ${megabytes} MiB: ${await stdoutPromise}`);
    }
    await delay(20);
  }
  const runnerMb = readPeakRssMb(child.pid);
  const supervisorMb = readPeakRssMb(Number(readFileSync(pidFile, 'utf8')));
  rmSync(pidFile);
  const [status] = await closePromise;
  if (status !== 0) throw new Error(`agent-runtime failed with exit code ${status}: ${await stdoutPromise}`);
  return {
    runner: { peakRssMb: runnerMb },
    guardian: { peakRssMb: supervisorMb },
    // The sum counts shared pages twice.
    both: { peakRssMb: runnerMb + supervisorMb },
  };
}

export async function runSuite(values) {
  const sampleCount = parsePositiveInteger(values, 'starts');
  const megabytes = parsePositiveInteger(values, 'megabytes');
  using directory = mkdtempDisposableSync(join(tmpdir(), 'bench-runner-'));
  const env = { ...createCleanEnvironment(), XDG_STATE_HOME: join(directory.path, 'state') };
  const spawnOptions = { cwd: directory.path, env };
  const binPath = linkPackage(resolve(values.product), directory.path);
  const missedTargets = [];

  const timeTable = measureWallTimes(binPath, values.node, sampleCount, spawnOptions);
  printTable(`runner: wall time to run true, over ${sampleCount} starts`, timeTable, 3);
  if (timeTable['agent-runtime'].vsNode > TIME_TARGET) missedTargets.push('time');

  if (process.platform === 'linux') {
    const memoryTable = await measurePeakMemory(binPath, megabytes, spawnOptions);
    printTable(`runner: memory while draining ${megabytes} MiB`, memoryTable, 2);
    if (memoryTable.both.peakRssMb >= MEMORY_TARGET_MB) missedTargets.push('memory');
  } else {
    console.log('Skipping the memory measurement, which requires Linux.');
  }
  reportMissedTargets(values, missedTargets);
}
