import { writeFileSync } from 'node:fs';
import { renderChart } from '../chart.mjs';
import { installPeers } from '../lib/environment.mjs';
import { printTable, validateChoice } from '../lib/harness.mjs';
import { workloads } from '../lib/workloads.mjs';

// bare-http is a baseline, not an SDK: it is reported but excluded from the peer ratios.
const PEERS = ['ai-sdk', 'openai-agents', 'pi', 'langchain'];
const IMPLEMENTATIONS = ['product', 'bare-http', ...PEERS];
const METRICS = ['cpuUs', 'mainUs', 'wallMs', 'rssMb'];

export const help = `the same agent work, done by this package and by its peers
  cpuUs is the CPU time of all threads, mainUs that of the JavaScript thread, rssMb peak memory above bare Node.
  --with <names>      some of ${IMPLEMENTATIONS.join()}
  --workload <names>  some of ${Object.keys(workloads).join()},
                      or JSON: {"script":"turns=5,tokens=900,text=mixed","runs":50,"width":10,"per":"run"}
  --need <leads>      exit 1 below these leads over the best peer: cpuUs=10,mainUs=15
  --chart <file>      draw the leads as SVG, as in docs/performance.svg`;

export const options = {
  with: { type: 'string', default: IMPLEMENTATIONS.join() },
  workload: { type: 'string', default: Object.keys(workloads).join() },
  need: { type: 'string', default: '' },
  chart: { type: 'string' },
};

/** Parses the value of --workload into `[name, workload]` pairs. */
function parseWorkloads(text) {
  if (text.startsWith('{')) return [['custom', { per: 'run', ...JSON.parse(text) }]];
  const names = text.split(',').map((name) => validateChoice(name, Object.keys(workloads), 'workload'));
  return names.map((name) => [name, workloads[name]]);
}

export async function runSuite(values, harness) {
  const implementations = values.with.split(',').map((name) => validateChoice(name, IMPLEMENTATIONS, 'with'));
  const peers = implementations.filter((name) => PEERS.includes(name));
  const canCompare = peers.length > 0 && implementations.includes('product');
  const requiredRatios = values.need
    .split(',')
    .filter(Boolean)
    .map((pair) => pair.split('='));
  for (const [metric] of requiredRatios) validateChoice(metric, METRICS, 'need');
  if ((requiredRatios.length || values.chart) && !canCompare) {
    throw new Error(`--need and --chart require "product" and a peer in --with; received "${values.with}".`);
  }
  const selectedWorkloads = parseWorkloads(values.workload);
  if (peers.length) installPeers();

  const chartRows = [];
  for (const [name, workload] of selectedWorkloads) {
    const jobs = {};
    for (const implementation of implementations) jobs[implementation] = { implementation, workload };
    const table = await harness.compareJobs(jobs);
    printTable(`${name}: cpuUs and mainUs per ${workload.per}`, table, 1);
    if (!canCompare) continue;

    const computeRatio = (metric) => Math.min(...peers.map((peer) => table[peer][metric])) / table.product[metric];
    const formattedRatios = Object.keys(table.product).map((metric) => `${metric} ${computeRatio(metric).toFixed(1)}x`);
    console.log(`lead over the best peer: ${formattedRatios.join(', ')}`);
    chartRows.push({ name, cpu: computeRatio('cpuUs'), main: computeRatio('mainUs') });
    for (const [metric, requiredRatio] of requiredRatios) {
      if (computeRatio(metric) >= Number(requiredRatio)) continue;
      console.log(`${metric} is below the required ${requiredRatio}x`);
      process.exitCode = 1;
    }
  }
  if (values.chart) writeFileSync(values.chart, renderChart(chartRows));
}
