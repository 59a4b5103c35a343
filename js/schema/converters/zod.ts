export { $ZodUnknown, clone, globalRegistry, toJSONSchema } from 'zod/v4/core';
