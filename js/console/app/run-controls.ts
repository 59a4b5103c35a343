// The controls to cancel or steer a run that has not ended.
import { encodePath, getErrorMessage, postJson } from './api.ts';
import { createButton, createElement, getElement, setAttributes, showNotice } from './dom.ts';

const STEER_LABEL = 'Send the agent a message';

export interface RunControls {
  cancelButton: HTMLElement;
  steerForm: HTMLElement;
  setVisibility(permissions: { canCancel: boolean; canSteer: boolean }): void;
}

/** `onChange` is called after the server has accepted an action. */
export function createRunControls(runId: string, onChange: () => void): RunControls {
  /** Returns true if the server accepted `action`. */
  async function postAction(action: 'cancel' | 'steer', body: object, successNotice: string): Promise<boolean> {
    try {
      await postJson(encodePath`runs/${runId}/${action}`, body);
      showNotice(successNotice);
      onChange();
      return true;
    } catch (error) {
      showNotice(getErrorMessage(error));
      return false;
    }
  }

  const cancelButton = createButton('danger', 'Cancel run', async () => {
    if (confirm('Cancel this run? It cannot be resumed.'))
      await postAction('cancel', {}, 'The run is being cancelled.');
  });

  const messageInput = createElement('input');
  setAttributes(messageInput, { placeholder: STEER_LABEL, 'aria-label': STEER_LABEL, required: '' });
  const steerForm = createElement('form.row', messageInput, createElement('button', 'Send'));
  steerForm.addEventListener('submit', async (event) => {
    event.preventDefault();
    const text = messageInput.value;
    // The input is cleared before the request, so that a second Enter does not send `text` again.
    messageInput.value = '';
    const wasSent = await postAction('steer', { text }, 'Sent. The agent reads it before its next turn.');
    if (!wasSent && messageInput.value === '') messageInput.value = text;
  });

  return {
    cancelButton,
    steerForm,
    setVisibility({ canCancel, canSteer }) {
      setControlVisible(cancelButton, canCancel);
      setControlVisible(steerForm, canSteer);
    },
  };
}

/** Moves the focus to the run's title before it hides a focused `control`. */
function setControlVisible(control: HTMLElement, isVisible: boolean): void {
  if (!isVisible && control.contains(document.activeElement)) getElement('run-title').focus();
  control.hidden = !isVisible;
}
