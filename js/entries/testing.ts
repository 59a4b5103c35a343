export * from '../testing/replay.ts';
export * from '../testing/scripted-model.ts';
