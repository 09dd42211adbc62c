(async () => {
  const { token, fallback, repost } = document.body.dataset;
  const showStatus = (text) => { document.getElementById("status").textContent = text; };
  const giveUp = () => fallback ? location.replace(fallback + location.hash) : showStatus("The check needs cookies. Allow them for this site, then reload the page.");
  // A second challenge just after a solution means that the cookie did not arrive.
  if (!navigator.cookieEnabled || Date.now() - ((repost ? sessionStorage : history.state)?.gatewaySolvedAt ?? 0) < 10000) return giveUp();

  // crypto.subtle is missing on plain HTTP, so this is SHA-256 of one block: four words of the token and a nonce.
  const primes = [];
  for (let n = 2; primes.length < 64; n++) if (primes.every((p) => n % p)) primes.push(n);
  const fraction = (x) => (x % 1) * 2 ** 32;
  const K = Int32Array.from(primes, (p) => fraction(Math.cbrt(p)));
  const H = Int32Array.from(primes, (p) => fraction(Math.sqrt(p)));
  const W = new Int32Array(64);
  W.set(token.slice(-32).match(/.{8}/g).map((word) => parseInt(word, 16)));
  W[5] = 1 << 31;
  W[15] = 160;
  const rotate = (x, n) => x >>> n | x << 32 - n;
  const hashNonce = (nonce) => {
    W[4] = nonce;
    let a = H[0], b = H[1], c = H[2], d = H[3], e = H[4], f = H[5], g = H[6], h = H[7];
    for (let i = 0; i < 64; i++) {
      if (i > 15) {
        const x = W[i - 15], y = W[i - 2];
        W[i] = W[i - 16] + W[i - 7] + (rotate(x, 7) ^ rotate(x, 18) ^ x >>> 3) + (rotate(y, 17) ^ rotate(y, 19) ^ y >>> 10) | 0;
      }
      const t = h + K[i] + W[i] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + (e & f ^ ~e & g) | 0;
      const u = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + (a & b ^ a & c ^ b & c) | 0;
      h = g; g = f; f = e; e = d + t | 0; d = c; c = b; b = a; a = t + u | 0;
    }
    return a + H[0] | 0;
  };

  const difficulty = parseInt(token.slice(2, 4), 16), nonces = [];
  const searchRange = (start, end) => {
    for (let nonce = start; nonce < end && nonces.length < 8; nonce++) if (Math.clz32(hashNonce(nonce)) >= difficulty) nonces.push(nonce);
  };
  for (let start = 0; nonces.length < 8; start += 1 << 19) {
    if (start) await new Promise((resume) => setTimeout(resume));
    searchRange(start, start + (1 << 19));
  }
  await fetch(location.origin + "/.well-known/gateway-clearance", { method: "POST", headers: { "X-Gateway-Solution": [token, ...nonces].join(".") } }).catch(() => {});
  // replaceState turns the reload into a GET.
  if (repost) sessionStorage.gatewaySolvedAt = Date.now();
  else history.replaceState({ gatewaySolvedAt: Date.now() }, "");
  location.reload();
})();
