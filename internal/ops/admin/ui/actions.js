// The operator's actions. Each asks for confirmation in a dialog, and then shows its result.
import { callApi } from './api.js';
import { renderKey } from './components.js';
import { getElement, html, renderInto } from './dom.js';
import { capitalize } from './format.js';

const RESULT_DURATION_MS = 8000;
const BAN_DURATIONS = { '15min': '15 minutes', '1h': '1 hour', '6h': '6 hours', '1d': '1 day', '7d': '7 days', '30d': '30 days', '365d': '1 year' };
const PURGE_SCOPES = { urls: 'One URL', prefixes: 'Every URL with a prefix', tags: 'Every response with a tag', all: 'Everything' };

let resultTimer;

export function showResult(variant, text) {
  renderInto('result', html('p', { class: `notice ${variant}` }, text));
  clearTimeout(resultTimer);
  resultTimer = setTimeout(() => renderInto('result'), RESULT_DURATION_MS);
}

// runDialog calls submit with the form's values, and shows the sentence that it returns. An error keeps
// the dialog open. The promise resolves when the dialog has closed.
function runDialog({ title, content, submitText, submit }) {
  const dialog = getElement('dialog');
  const errorNotice = html('p', { class: 'notice bad', role: 'alert', hidden: '' });
  const cancelButton = html('button', { type: 'button' }, 'Cancel');
  const submitButton = html('button', { class: 'primary', type: 'submit' }, submitText);
  const form = html('form', { class: 'stack' },
    html('h2', { id: 'dialog-title' }, title), content, errorNotice, html('div', { class: 'buttons' }, cancelButton, submitButton));
  let isSubmitting = false;
  cancelButton.addEventListener('click', () => dialog.close());
  form.addEventListener('submit', async (event) => {
    event.preventDefault();
    if (isSubmitting) return;
    isSubmitting = true;
    try {
      showResult('good', await submit(Object.fromEntries(new FormData(form))));
      dialog.close();
    } catch (error) {
      errorNotice.textContent = `${capitalize(error.message)}.`;
      errorNotice.hidden = isSubmitting = false;
    }
  });
  dialog.replaceChildren(form);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener('close', resolve, { once: true }));
}

const renderField = (text, control) => html('label', {}, text, control);

const renderTextInput = (attributes) => html('input', { required: '', autocomplete: 'off', autocapitalize: 'off', spellcheck: false, ...attributes });

const renderSelect = (name, options, selected) =>
  html('select', { name }, Object.entries(options).map(([value, text]) => html('option', value === selected ? { value, selected: '' } : { value }, text)));

const formatPendingNote = ({ pending }) => (pending ? ' The other gateways get this change when the shared store recovers.' : '');

export const banClient = ({ key = '' }) => runDialog({
  title: 'Ban an address or a range',
  content: [
    renderField('Address or range', renderTextInput({ name: 'key', value: key, placeholder: '203.0.113.7 or 203.0.113.0/24' })),
    renderField('For', renderSelect('for', BAN_DURATIONS, '1h')),
    html('p', { class: 'muted' }, 'Its requests are refused on every route and every gateway.'),
  ],
  submitText: 'Ban',
  async submit(values) {
    const response = await callApi('ban', { key: values.key.trim(), for: values.for });
    return `Banned ${response.key} for ${BAN_DURATIONS[values.for]}.${formatPendingNote(response)}`;
  },
});

export const unbanClient = ({ key, label }) => runDialog({
  title: 'Lift this ban?',
  content: html('p', {}, renderKey(label), ' is unbanned, and its counters under the limits that banned it are cleared.'),
  submitText: 'Unban',
  async submit() {
    const response = await callApi('unban', { key });
    if (response.banned_range) return `${label} is still refused by the ban of ${response.banned_range}.`;
    return response.lifted ? `Unbanned ${label}.${formatPendingNote(response)}` : `${label} was no longer banned.`;
  },
});

export const resetClient = ({ key, label }) => runDialog({
  title: 'Reset this client?',
  content: html('p', {}, renderKey(label), ' gets its whole quota back, under every limit that counts by this key.'),
  submitText: 'Reset',
  submit: async () => `Cleared the counters of ${label}.${formatPendingNote(await callApi('reset', { key }))}`,
});

export function purgeCache() {
  const scopeSelect = renderSelect('scope', PURGE_SCOPES);
  const valueInput = renderTextInput({ name: 'value', placeholder: 'https://example.com/page' });
  const valueField = renderField('URL, prefix or tag', valueInput);
  scopeSelect.addEventListener('change', () => {
    valueField.hidden = valueInput.disabled = scopeSelect.value === 'all';
  });
  return runDialog({
    title: 'Purge the cache',
    content: [renderField('Remove', scopeSelect), valueField],
    submitText: 'Purge',
    async submit({ scope, value }) {
      const { shared } = await callApi('purge', { [scope]: scope === 'all' || [value.trim()] });
      return `Purged ${value ?? 'the whole cache'}${shared ? ' on every gateway' : ''}.`;
    },
  });
}
