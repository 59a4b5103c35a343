// Each scenario is a workload, whose runs all start at once, and the `faults` that resilience/provider.mjs applies.
const REQUEST_WORKLOAD = { script: 'turns=4,tokens=20,wait=100', runs: 40 };
const REQUEST_LIMIT = { unit: 'requests', perMinute: 720, capacity: 24, initialLevel: 24 };

export const scenarios = {
  resets: { script: 'turns=11,tokens=20,wait=100', runs: 25, outputBytes: 1200, faults: { resetShare: 0.08 } },
  requests: { ...REQUEST_WORKLOAD, faults: { limit: REQUEST_LIMIT, sendsHeaders: true } },
  'no-headers': { ...REQUEST_WORKLOAD, faults: { limit: REQUEST_LIMIT, sendsHeaders: false } },
  tokens: {
    script: 'turns=3,tokens=20,wait=100',
    runs: 40,
    outputBytes: 2400,
    // The quota starts almost empty. A full one would require more than a minute's tokens to reach the limit.
    faults: {
      limit: { unit: 'tokens', perMinute: 900_000, capacity: 900_000, initialLevel: 30_000 },
      sendsHeaders: true,
    },
  },
};
