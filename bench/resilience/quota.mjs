/** A token bucket of `unit`s. It refills at `perMinute` up to `capacity`, starting at the first request. */
export class Quota {
  #limit;
  #unitsPerMs;
  #level;
  #firstRequestAt;
  #lastRequestAt;
  #consumedUnits = 0;

  constructor(limit) {
    this.#limit = limit;
    this.#unitsPerMs = limit.perMinute / 60_000;
    this.#level = limit.initialLevel;
  }

  /** Charges a request of `tokenCount` tokens and returns 0, or returns the delay in ms until the quota has room. */
  chargeRequest(tokenCount) {
    const now = performance.now();
    const elapsedMs = now - (this.#lastRequestAt ?? now);
    this.#level = Math.min(this.#limit.capacity, this.#level + elapsedMs * this.#unitsPerMs);
    this.#firstRequestAt ??= now;
    this.#lastRequestAt = now;

    const cost = this.#limit.unit === 'tokens' ? tokenCount : 1;
    if (cost > this.#level) return this.#computeRefillMs(cost);
    this.#level -= cost;
    this.#consumedUnits += cost;
    return 0;
  }

  /** Returns the headers in OpenAI's format, plus the retry headers if `retryDelayMs` > 0. */
  createHeaders(retryDelayMs) {
    const { unit, perMinute, capacity } = this.#limit;
    return {
      [`x-ratelimit-limit-${unit}`]: perMinute,
      [`x-ratelimit-remaining-${unit}`]: Math.floor(this.#level),
      [`x-ratelimit-reset-${unit}`]: `${this.#computeRefillMs(capacity) / 1000}s`,
      ...(retryDelayMs > 0 && { 'retry-after': Math.ceil(retryDelayMs / 1000), 'retry-after-ms': retryDelayMs }),
    };
  }

  /** Returns the consumed share of the units that were available between the first and the last request. */
  computeUtilization() {
    const refilledUnits = (this.#lastRequestAt - this.#firstRequestAt) * this.#unitsPerMs;
    return this.#consumedUnits / (this.#limit.initialLevel + refilledUnits);
  }

  #computeRefillMs(targetLevel) {
    return Math.ceil((targetLevel - this.#level) / this.#unitsPerMs);
  }
}
