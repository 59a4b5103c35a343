export * from '../temporal/workflow.ts';
