package accesslog

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"

	"gateway/internal/config"
	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

// redactedValue replaces a value that looks like a secret.
const redactedValue = "hidden"

// keyParams are the query parameters that a config uses as keys. Their values
// may be credentials, so the log has hashes, which still distinguish clients.
type keyParams []*keyParam

type keyParam struct {
	part config.KeyPart
	name phpparam.Names // holds part's name alone
	// public are the values that routes match on. They are not secret, and replay needs them.
	public []string
}

func newKeyParams(cfg *config.Config) *keyParams {
	var keys keyParams
	for _, route := range cfg.Routes {
		for _, limit := range route.Limits {
			keys.addKeyParts(limit.Key...)
		}
	}
	for _, tier := range cfg.Tiers {
		keys.addKeyParts(tier.By)
	}
	for _, route := range cfg.Routes {
		for _, param := range route.Params {
			if found := keys.findParam([]byte(param.Name)); found != nil {
				found.public = append(found.public, param.Value)
			}
		}
	}
	return &keys
}

func (k *keyParams) addKeyParts(parts ...config.KeyPart) {
	for _, part := range parts {
		if part.Kind == config.KeyParam && k.findParam([]byte(part.Name)) == nil {
			param := &keyParam{part: part}
			param.name.Add(part.Name, phpparam.ScalarOrArray)
			*k = append(*k, param)
		}
	}
}

// findParam takes a decoded name, which it may rewrite as PHP would.
func (k *keyParams) findParam(name []byte) *keyParam {
	for _, param := range *k {
		if param.name.MatchesName(name) {
			return param
		}
	}
	return nil
}

// A redactor removes credentials from URLs. A result is valid until its next call.
type redactor struct {
	url, name, decoded, folded []byte
}

func (r *redactor) redactTarget(target []byte, keys *keyParams) []byte {
	if bytes.IndexByte(target, '?') < 0 {
		return target
	}
	r.url = r.appendURL(r.url[:0], target, keys)
	return r.url
}

// redactReferer also drops the user:password@ of a URL.
func (r *redactor) redactReferer(url []byte, keys *keyParams) []byte {
	at := bytes.IndexByte(url, '@')
	if at < 0 {
		return r.redactTarget(url, keys)
	}
	scheme, user, found := bytes.Cut(url[:at], []byte("//"))
	if !found || bytes.ContainsAny(url[:len(scheme)], "?") || bytes.ContainsAny(user, "/?") {
		return r.redactTarget(url, keys)
	}
	r.url = r.appendURL(append(append(r.url[:0], scheme...), "//"...), url[at+1:], keys)
	return r.url
}

func (r *redactor) appendURL(dst, url []byte, keys *keyParams) []byte {
	start := bytes.IndexByte(url, '?') + 1
	if start == 0 {
		return append(dst, url...)
	}
	dst = append(dst, url[:start]...)
	for pair := range bytes.SplitSeq(url[start:], []byte{'&'}) {
		if name, value, _ := bytes.Cut(pair, []byte{'='}); len(value) > 0 {
			dst = r.appendValue(append(append(dst, name...), '='), name, value, keys)
		} else {
			dst = append(dst, pair...)
		}
		dst = append(dst, '&')
	}
	return dst[:len(dst)-1]
}

func (r *redactor) appendValue(dst, name, value []byte, keys *keyParams) []byte {
	r.name, r.decoded = decodeQueryText(r.name, name), decodeQueryText(r.decoded, value)
	secret := isSecretName(r.name)
	if param := keys.findParam(r.name); param != nil {
		return r.appendHash(dst, param, value)
	}
	if secret || r.containsCredential(r.decoded, keys) {
		return append(dst, redactedValue...)
	}
	return append(dst, value...)
}

// decodeQueryText reads a query's name or value, reusing buffer.
func decodeQueryText(buffer, text []byte) []byte {
	return httpmsg.UnescapeFormText(append(buffer[:0], text...))
}

// appendHash hashes the value as limits see it, so that equivalent encodings of a key
// have one hash. The hash is decimal so that param:N:digits preserves it.
func (r *redactor) appendHash(dst []byte, param *keyParam, value []byte) []byte {
	if slices.ContainsFunc(param.public, func(public string) bool { return httpmsg.EqualFold(r.decoded, public) }) {
		return append(dst, value...)
	}
	if r.folded = phpparam.AppendParam(r.folded[:0], r.decoded, param.part.Digits); len(r.folded) == 0 {
		return dst
	}
	sum := sha256.Sum256(r.folded)
	return strconv.AppendUint(append(dst, '~'), binary.BigEndian.Uint64(sum[:]), 10)
}

// containsCredential inspects a value that is itself a URL, as in ?next=/reset%3Ftoken%3D...
func (r *redactor) containsCredential(value []byte, keys *keyParams) bool {
	for {
		before, after, found := bytes.Cut(value, []byte{'='})
		if !found {
			return false
		}
		name := before[bytes.LastIndexAny(before, "?&;#")+1:]
		if r.name = append(r.name[:0], name...); isSecretName(name) || keys.findParam(r.name) != nil {
			return true
		}
		value = after
	}
}

// isSecretName reports whether a parameter's name has a word that suggests a
// credential. Words are runs of letters, split where uppercase follows lowercase.
func isSecretName(name []byte) bool {
	var buffer [32]byte
	word := buffer[:0]
	for i, c := range name {
		lower := c | ('a' - 'A')
		letter := 'a' <= lower && lower <= 'z'
		if !letter || len(word) == cap(word) || c != lower && i > 0 && name[i-1] >= 'a' {
			if isSecretWord(word) {
				return true
			}
			word = word[:0]
		}
		if letter {
			word = append(word, lower)
		}
	}
	return isSecretWord(word)
}

func isSecretWord(word []byte) bool {
	switch string(word) {
	case "auth", "authorization", "bearer", "code", "hmac", "jwt", "key", "otp", "pass", "pin", "pw", "pwd", "sid", "sig", "sign", "ticket":
		return true
	}
	return len(word) >= len("token") && slices.ContainsFunc(secretSubstrings, func(stem []byte) bool { return bytes.Contains(word, stem) })
}

// secretSubstrings also count inside a word, as in PHPSESSID and _wpnonce.
var secretSubstrings = bytes.Fields([]byte(`token secret passw passphrase userpwd authcode samlresponse nonce signature credential
	apikey appkey accesskey authkey privatekey sesskey sessid session`))
