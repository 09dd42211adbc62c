const TIMEOUT_MS = 8000;

export class UnauthorizedError extends Error {}

// Signing in redirects here with the API key in the fragment. localStorage, unlike a cookie, is
// inaccessible to other ports of this host, and no other site can make the browser send it.
export function storeApiKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get('key');
  if (!key) return;
  localStorage.setItem('key', key);
  history.replaceState(null, '', location.pathname);
}

export async function signOut() {
  localStorage.removeItem('key');
  await fetch('logout', { method: 'POST' });
  location.assign('login');
}

// callApi sends a POST if there is a body. It throws the API's error message.
export async function callApi(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? 'POST' : 'GET',
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${localStorage.getItem('key')}` },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.status === 401) throw new UnauthorizedError('you are signed out');
  const result = await response.json();
  if (!response.ok) throw new Error(result.error);
  return result;
}
