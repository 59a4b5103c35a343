export { createActivities, type ActivityOptions } from '../temporal/activities.ts';
export type { AgentActivities, RunAddress, RunEnding } from '../temporal/contract.ts';
export * from '../temporal/schedule.ts';
