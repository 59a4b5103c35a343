/** A JSON Schema, as a plain object. */
export type JsonSchema = { readonly [keyword: string]: unknown };

export interface StandardIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type StandardResult<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly StandardIssue[] };

/** A schema from Zod, Valibot, ArkType or any other library that implements Standard Schema v1. */
export interface StandardSchema<Output = unknown> {
  readonly '~standard': {
    readonly version: 1;
    readonly vendor: string;
    readonly validate: (value: unknown) => StandardResult<Output> | Promise<StandardResult<Output>>;
    readonly types?: { readonly input: unknown; readonly output: Output } | undefined;
  };
}

export type Schema = JsonSchema | StandardSchema;

/** The type of a value that is valid against `S`, or `Fallback` where it cannot be inferred from `S`. */
export type InferSchema<S, Fallback = unknown> = S extends StandardSchema
  ? NonNullable<S['~standard']['types']>['output']
  : S extends { const: infer Value }
    ? Value
    : S extends { enum: readonly (infer Value)[] }
      ? Value
      : S extends { type: infer Name }
        ? InferNamed<S, Name extends readonly (infer TypeName)[] ? TypeName : Name, Fallback>
        : S extends { anyOf: readonly (infer Option)[] } | { oneOf: readonly (infer Option)[] }
          ? InferSchema<Option, Fallback>
          : Fallback;

type Primitives = { string: string; number: number; integer: number; boolean: boolean; null: null };

type InferNamed<S, Name, Fallback> = Name extends keyof Primitives
  ? Primitives[Name]
  : Name extends 'array'
    ? (S extends { items: infer Item; prefixItems?: never } ? InferSchema<Item> : unknown)[]
    : Name extends 'object'
      ? S extends { properties: infer Properties }
        ? InferObject<Properties, RequiredKeys<S>>
        : unknown extends Fallback
          ? Record<string, unknown>
          : Fallback
      : Fallback;

// A `required` that was widened to string[] makes no key required.
type RequiredKeys<S> = S extends { required: readonly (infer Key)[] } ? (string extends Key ? never : Key) : never;

type InferObject<P, Keys> = Flatten<
  { [K in keyof P as K extends Keys ? K : never]: InferSchema<P[K]> } & {
    [K in keyof P as K extends Keys ? never : K]?: InferSchema<P[K]>;
  }
>;

type Flatten<T> = { -readonly [K in keyof T]: T[K] } & {};
