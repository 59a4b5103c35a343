export * from '../tool/workspace.ts';
export { default } from '../tool/workspace.ts';
