export type ContentPart = { type: 'text'; text: string } | { type: 'image_url'; image_url: { url: string } };

/** A message in the Chat Completions shape. It is plain JSON, and valid input for any provider. */
export interface HistoryItem {
  role: 'system' | 'user' | 'assistant' | 'tool';
  content?: string | ContentPart[] | null;
  tool_calls?: { id: string; type: 'function'; function: { name: string; arguments: string } }[];
  tool_call_id?: string;
  /** Provider data for later requests, such as reasoning and signatures. Store it unmodified. */
  provider_data?: unknown;
}

/** An image's bytes, a data URI, or a URL that the provider fetches. */
export type Image = Uint8Array | ArrayBuffer | string | { url: string };

/** An image, or a file path as `{ path }` or as a string that is not a URL. Only a run's `images` accepts a path. */
export type PromptImage = Image | { path: string };
