import type { PolicyDecision } from './checks.ts';
import type { ErrorCode, RunStatus, Usage } from './generated/core.ts';
import type { HistoryItem } from './history.ts';

export interface RecordOptions<Context = unknown> {
  /** Receives one record per run, including failed runs. The run's result resolves after it completes. */
  sink(record: RunRecord): unknown;
  /** Stores the text of each turn's system prompt in addition to its hash. Default: `false`. */
  includePromptText?: boolean;
  /** Adds `replay`, which contains unredacted arguments and results. Default: `false`. */
  replayable?: boolean;
  /** Returns the part of `context` to store. By default no context is stored. */
  contextRedactor?(context: Context): unknown;
  /** Copied into the record. */
  metadata?: Record<string, unknown>;
}

interface TurnLocation {
  agentName: string;
  turn: number;
}

/** A run's audit record, as plain JSON with secrets redacted. */
export interface RunRecord {
  version: number;
  runId: string;
  status: RunStatus;
  /** The name of the initial agent. */
  agentName: string;
  question: string;
  response: string;
  /** The history, without reasoning or image data. */
  items: HistoryItem[];
  /** The number of `items` that were the run's input. */
  inputItemCount: number;
  usage: Usage;
  error?: { code: ErrorCode; message: string };
  promptSnapshots: (TurnLocation & { promptHash: string; promptText?: string })[];
  requestFingerprints: (TurnLocation & {
    model: string;
    promptHash: string;
    toolsHash: string;
    messagesHash: string;
    messageCount: number;
  })[];
  policyDecisions: (TurnLocation &
    PolicyDecision & { callId: string; proposalHash: string; resource: { kind: 'tool' | 'handoff'; name: string } })[];
  guardrailDecisions: (TurnLocation & {
    stage: 'input' | 'tool' | 'output';
    name: string;
    pass: boolean;
    reason?: string;
    callId?: string;
  })[];
  /** The return value of `contextRedactor`. */
  context?: unknown;
  metadata?: Record<string, unknown>;
  /** The recording that `replay()` requires. Treat it as a secret. */
  replay?: unknown;
}
