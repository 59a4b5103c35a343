import { ConfigError } from '../errors.ts';
import { checkOptions, describeValue, objectRule, oneOf, stringRule, type Rules } from '../validation/rules.ts';
import type { PolicyDecision, PolicyOptions, ToolPolicy } from '../types/checks.ts';

const POLICY_OPTION_RULES: Rules = {
  resultMode: oneOf('throw', 'tool_result'),
  publicReason: stringRule,
  policyVersion: stringRule,
  metadata: objectRule,
};

function createDecision(decision: PolicyDecision['decision'], reason: string, options?: PolicyOptions): PolicyDecision {
  return { decision, reason, ...(options && checkOptions(options, POLICY_OPTION_RULES, 'a policy decision')) };
}

/** Allows the call. It still waits for approval if it requires any. */
export function allow(reason = '', options?: PolicyOptions): PolicyDecision {
  return createDecision('allow', reason, options);
}

/** Denies the call. By default this ends the run. */
export function deny(reason = '', options?: PolicyOptions): PolicyDecision {
  return createDecision('deny', reason, options);
}

/** Sends the call to `permissionHandler`. Without a handler, the call is denied according to `resultMode`. */
export function requireApproval(reason = '', options?: PolicyOptions): PolicyDecision {
  return createDecision('require_approval', reason, options);
}

/** Combines policies by tool name. The key `"*"` matches all other tools; without it they are denied. */
export function composeToolPolicies<Context = unknown>(
  policies: Readonly<Record<string, ToolPolicy<Context>>>,
): ToolPolicy<Context> {
  const policiesByToolName = new Map(Object.entries(policies));
  for (const [name, policy] of policiesByToolName) {
    if (typeof policy !== 'function') {
      throw new ConfigError(
        `composeToolPolicies(): the policy for \`${name}\` must be a function; received ${describeValue(policy)}.`,
      );
    }
  }
  return (proposal) => {
    const policy = policiesByToolName.get(proposal.toolName) ?? policiesByToolName.get('*');
    return policy ? policy(proposal) : deny(`no policy covers the tool \`${proposal.toolName}\``);
  };
}
