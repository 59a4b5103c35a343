export { createHandler } from '../server/handler.ts';
export { toNodeListener, type NodeListener } from '../server/node.ts';
export type { Handler, HandlerOptions } from '../server/options.ts';
