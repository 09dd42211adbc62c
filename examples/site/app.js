const maxSquares = 300;

async function sendRequest({ path, password }) {
  const form = password ? { method: 'POST', body: new URLSearchParams({ password }) } : {};
  try {
    const response = await fetch(path, { ...form, redirect: 'manual', cache: 'no-store' });
    await response.text();
    return describeResponse(response);
  } catch {
    return { kind: 'failed', text: 'No response. Is the gateway running?' };
  }
}

function describeResponse({ type, status, ok, headers }) {
  if (type === 'opaqueredirect') return { kind: 'admitted', text: '302: logged in' };
  if (status === 429) return { kind: 'refused', text: `429: try again in ${headers.get('Retry-After')} s` };
  const remaining = headers.get('X-RateLimit-Remaining');
  return { kind: ok ? 'admitted' : 'failed', text: remaining ? `${status}: ${remaining} left` : `${status}` };
}

function showResult(section, { kind, text }) {
  const responses = section.querySelector('.responses');
  responses.append(Object.assign(document.createElement('span'), { className: kind, title: text }));
  if (responses.childElementCount > maxSquares) responses.firstElementChild.remove();
  section.querySelector('output').textContent = text;
}

for (const button of document.querySelectorAll('button')) {
  button.addEventListener('click', () => {
    for (let i = 0; i < Number(button.dataset.times); i++) {
      sendRequest(button.dataset).then((result) => showResult(button.closest('section'), result));
    }
  });
}
