// The card of one pending approval: the call's arguments, and the controls to approve, edit or deny it.
import { ApiError, encodePath, getErrorMessage, getServerTime, postJson } from './api.ts';
import { createArgumentEditor } from './argument-editor.ts';
import { createButton, createElement, setAttributes, setStatus, setText, showNotice, type ItemView } from './dom.ts';
import { formatCoarseDuration } from './format.ts';
import { escapeInvisibleCharacters, markInvisibleCharacters } from './invisible.ts';
import { createRunHref } from './panes.ts';
import type { PendingApproval } from '../../types/generated/core.ts';

/** With less time than this remaining, the countdown has the tone `error`. */
const EXPIRY_WARNING_MS = 60_000;

export interface ApprovalCardCallbacks {
  /** Returns true shortly after a layout shift, when a click may have been aimed at another card. */
  isApprovalLocked(): boolean;
  onResolved(approval: PendingApproval): void;
}

export function createApprovalCard(
  approval: PendingApproval,
  callbacks: ApprovalCardCallbacks,
): ItemView<PendingApproval> {
  const toolLabel = escapeInvisibleCharacters(approval.tool_name);
  const countdown = createElement('span.status');
  const errorText = setAttributes(createElement('p.error'), { role: 'alert' });
  let isSubmitting = false;

  async function submitDecision(decision: 'approve' | 'deny', createBody: () => object) {
    if (isSubmitting) return;
    isSubmitting = true;
    errorText.textContent = '';
    updateCard();
    try {
      await postJson(encodePath`approvals/${approval.approval_id}/${decision}`, createBody());
      showNotice(`${decision === 'approve' ? 'Approved' : 'Denied'} ${toolLabel}.`);
      callbacks.onResolved(approval);
    } catch (error) {
      errorText.textContent = escapeInvisibleCharacters(getErrorMessage(error));
      // After a 400 the card stays. After other errors, the next refresh may remove it together with `errorText`.
      if (error instanceof ApiError && error.status !== 400) {
        showNotice(`Your decision on ${toolLabel} was not confirmed. ${error.message}`);
      }
    }
    isSubmitting = false;
    updateCard();
  }

  function updateCard() {
    const remainingMs = approval.expires_at_ms - getServerTime();
    const countdownText = remainingMs > 0 ? `${formatCoarseDuration(remainingMs)} left` : 'Expired';
    setStatus(countdown, countdownText, remainingMs < EXPIRY_WARNING_MS ? 'error' : 'warning');
    setText(approveButton, editor.isEdited() ? 'Approve as edited' : 'Approve');
    approveButton.ariaDisabled = String(isSubmitting || callbacks.isApprovalLocked());
  }

  const editor = createArgumentEditor(approval, (errorMessage) => {
    errorText.textContent = errorMessage;
    updateCard();
  });
  const approveCall = () => submitDecision('approve', () => ({ args: editor.getEditedArguments() }));
  const denyCall = (reason?: string) => submitDecision('deny', () => ({ reason }));
  const approveButton = createButton('primary', 'Approve', approveCall);
  const denyButton = createButton('danger', 'Deny…', () => denialForm.openForm());
  const actions = createElement('div.row.actions', approveButton, denyButton, editor.toggleButton);
  const denialForm = createDenialForm(actions, denyButton, denyCall);

  const { reopen_reason: reopenReason } = approval;
  const element = createElement(
    'article.card',
    renderHeader(approval, countdown),
    reopenReason && createElement('p.warning', 'Reopened. ', markInvisibleCharacters(reopenReason)),
    editor.preview,
    editor.field,
    errorText,
    actions,
    denialForm.element,
  );
  element.ariaLabel = `Approval of ${toolLabel}`;
  return { element, updateItem: updateCard };
}

function renderHeader(approval: PendingApproval, countdown: HTMLElement): HTMLElement {
  const heading = setAttributes(createElement('h3', markInvisibleCharacters(approval.tool_name)), { tabindex: -1 });
  const runLink = setAttributes(createElement('a', 'View run'), { href: createRunHref(approval.run_id) });
  const agentName = markInvisibleCharacters(approval.agent_name);
  const callId = markInvisibleCharacters(approval.call_id);
  return createElement(
    'header',
    createElement('div.row', heading, countdown),
    createElement('p.muted', 'Requested by ', agentName, ' · Call ', callId, ' · ', runLink),
  );
}

/** While the form is open, `actions` is hidden. Closing the form returns the focus to `openButton`. */
function createDenialForm(actions: HTMLElement, openButton: HTMLElement, onSubmit: (reason?: string) => void) {
  const reasonInput = createElement('input');
  const backButton = createButton('', 'Back', () => setFormOpen(false));
  const form = createElement(
    'form',
    createElement('label', 'Reason, which is sent to the model (optional)', reasonInput),
    createElement('div.row', createElement('button.danger', 'Deny'), backButton),
  );
  function setFormOpen(isOpen: boolean) {
    form.hidden = !isOpen;
    actions.hidden = isOpen;
    if (isOpen) reasonInput.focus();
    else openButton.focus();
  }
  form.hidden = true;
  form.addEventListener('keydown', ({ key }) => {
    if (key === 'Escape') setFormOpen(false);
  });
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    onSubmit(reasonInput.value.trim() || undefined);
  });
  return { element: form, openForm: () => setFormOpen(true) };
}
