// `coderun-agent/temporal/workflow`: runs in Temporal's sandbox, so it must not import Node modules or the addon.
// Histories are replayed against this code, so a change to the order of its commands needs `patched()`.
import {
  CancellationScope,
  condition,
  continueAsNew,
  defineSignal,
  proxyActivities,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import {
  HEARTBEAT_TIMEOUT_MS,
  WAKE_SIGNAL,
  type AgentActivities,
  type RunAddress,
  type RunEnding,
} from './contract.ts';

export type { RunAddress, RunEnding };

// The run's own limits bound its duration. If an attempt times out, the run continues and the next attempt joins it.
const { advanceAgentRun, cancelAgentRun } = proxyActivities<AgentActivities>({
  startToCloseTimeout: '1 day',
  heartbeatTimeout: HEARTBEAT_TIMEOUT_MS,
  retry: { maximumInterval: '30 seconds' },
  cancellationType: 'TRY_CANCEL',
});

/** Executes a stored run until it ends. Cancelling the workflow cancels the run. */
export async function agentRun(run: RunAddress): Promise<RunEnding> {
  try {
    return await executeUntilEnded(run);
  } catch (error) {
    if (CancellationScope.current().consideredCancelled) {
      await CancellationScope.nonCancellable(() => cancelAgentRun(run));
    }
    throw error;
  }
}

async function executeUntilEnded(run: RunAddress): Promise<RunEnding> {
  let isSignaled = false;
  setHandler(defineSignal(WAKE_SIGNAL), () => {
    isSignaled = true;
  });
  for (;;) {
    // Reset before the activity, so that a signal received while the run suspends is not lost.
    isSignaled = false;
    const runState = await advanceAgentRun(run);
    if (!('waitMs' in runState)) return runState;
    await condition(() => isSignaled, runState.waitMs);
    // The new execution starts with the activity, so it needs no signal. A pending cancellation would not carry over.
    if (workflowInfo().continueAsNewSuggested && !CancellationScope.current().consideredCancelled) {
      await continueAsNew<typeof agentRun>(run);
    }
  }
}
