// Package identity finds the user behind a request: from a verified JWT, or from what the application reported about a session.
package identity

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"gateway/internal/config"
	"gateway/localcache"
)

const (
	maxTokenBytes = 16 << 10
	// tokenCacheTTL is how long a token stays valid after its key is removed from the key set.
	tokenCacheTTL = 5 * time.Minute

	// notBeforeLeeway allows for an issuer whose clock is ahead. Expiry has none.
	notBeforeLeeway = 30 * time.Second

	keySetRefreshInterval = 15 * time.Minute
	keySetRetryInterval   = 10 * time.Second // between fetches caused by unknown keys
	keySetTimeout         = 2 * time.Second
)

// Verifier verifies JSON Web Tokens and caches the valid ones. It is safe for concurrent use.
type Verifier struct {
	options  []jwt.ParserOption
	key      func() (jwt.Keyfunc, error)
	verified *localcache.Cache[*Token]
	stop     context.CancelFunc
}

// Token is a verified token.
type Token struct {
	claims  map[string]string
	expires time.Time
}

// GetClaim returns the text of a string, number or boolean, or "" if there is no
// such claim. One inside an object is named like org.id.
func (t *Token) GetClaim(name string) string {
	if t == nil {
		return ""
	}
	return t.claims[name]
}

// NewVerifier returns a verifier, which must be closed. A key set is fetched
// when the first token arrives.
func NewVerifier(cfg *config.JWT, log *slog.Logger) *Verifier {
	const cacheBytes, cacheEntries = 32 << 20, 50_000
	ctx, stop := context.WithCancel(context.Background())
	v := &Verifier{
		options:  []jwt.ParserOption{jwt.WithValidMethods(listSigningMethods(cfg)), jwt.WithIssuer(cfg.Issuer)},
		key:      sync.OnceValues(func() (jwt.Keyfunc, error) { return newKeyFunc(ctx, cfg, log) }),
		verified: localcache.NewCache[*Token](cacheBytes, cacheEntries),
		stop:     stop,
	}
	if cfg.Audience != "" {
		v.options = append(v.options, jwt.WithAudience(cfg.Audience))
	}
	return v
}

// Close stops refreshing the key set. Verify still works, without its cache.
func (v *Verifier) Close() {
	v.stop()
	v.verified.Close()
}

// Verify returns nil unless the token is authentic and valid at now. Only such
// tokens are cached, so forged ones cannot evict them.
func (v *Verifier) Verify(text []byte, now time.Time) *Token {
	if len(text) == 0 || len(text) > maxTokenBytes {
		return nil
	}
	id := sha256.Sum256(text)
	if token, ok := v.verified.Get(id[:]); ok && now.Before(token.expires) {
		return token
	}
	token, err := v.parseToken(string(text), now)
	if err != nil {
		return nil
	}
	v.verified.Set(id[:], token, 2*int64(len(text)), tokenCacheTTL)
	return token
}

func (v *Verifier) parseToken(text string, now time.Time) (*Token, error) {
	key, err := v.key()
	if err != nil {
		return nil, err
	}
	var claims tokenClaims
	clock := jwt.WithTimeFunc(func() time.Time { return now })
	if _, err := jwt.ParseWithClaims(text, &claims, key, append([]jwt.ParserOption{clock}, v.options...)...); err != nil {
		return nil, err
	}
	token := &Token{claims: make(map[string]string), expires: now.Add(tokenCacheTTL)}
	if expires := claims.ExpiresAt; expires != nil && expires.Before(token.expires) {
		token.expires = expires.Time
	}
	token.addClaims("", claims.all)
	return token, nil
}

func (t *Token) addClaims(prefix string, members map[string]json.RawMessage) {
	for name, raw := range members {
		var nested map[string]json.RawMessage
		switch raw[0] {
		case '[', 'n':
		case '{':
			if json.Unmarshal(raw, &nested) == nil {
				t.addClaims(prefix+name+".", nested)
			}
		case '"':
			var text string
			if json.Unmarshal(raw, &text) == nil {
				t.claims[prefix+name] = text
			}
		default:
			t.claims[prefix+name] = string(raw)
		}
	}
}

// tokenClaims reads only the registered claims that are checked. The others may
// have any type: PHP applications often make sub a number.
type tokenClaims struct {
	jwt.RegisteredClaims
	all map[string]json.RawMessage
}

func (c *tokenClaims) UnmarshalJSON(text []byte) error {
	var checked struct {
		Iss      string
		Aud      jwt.ClaimStrings
		Exp, Nbf *jwt.NumericDate
	}
	if err := json.Unmarshal(text, &checked); err != nil {
		return err
	}
	c.Issuer, c.Audience, c.ExpiresAt, c.NotBefore = checked.Iss, checked.Aud, checked.Exp, checked.Nbf
	if c.NotBefore != nil {
		c.NotBefore.Time = c.NotBefore.Add(-notBeforeLeeway)
	}
	return json.Unmarshal(text, &c.all)
}

// listSigningMethods ties the algorithm to the kind of key, so that a public key can
// never be used as an HMAC secret.
func listSigningMethods(cfg *config.JWT) []string {
	const hmacMethods, rsaMethods = "HS256 HS384 HS512", "RS256 RS384 RS512 PS256 PS384 PS512"
	const ecdsaMethods, ed25519Methods = "ES256 ES384 ES512", "EdDSA"
	switch cfg.PublicKey.(type) {
	case *rsa.PublicKey:
		return strings.Fields(rsaMethods)
	case *ecdsa.PublicKey:
		return strings.Fields(ecdsaMethods)
	case ed25519.PublicKey:
		return strings.Fields(ed25519Methods)
	}
	if cfg.JWKSURL != "" {
		return strings.Fields(rsaMethods + " " + ecdsaMethods + " " + ed25519Methods)
	}
	return strings.Fields(hmacMethods)
}

func newKeyFunc(ctx context.Context, cfg *config.JWT, log *slog.Logger) (jwt.Keyfunc, error) {
	if cfg.JWKSURL == "" {
		var key jwt.VerificationKey = cfg.Secret
		if cfg.PublicKey != nil {
			key = cfg.PublicKey
		}
		return func(*jwt.Token) (any, error) { return key, nil }, nil //nolint:forbidigo // jwt.Keyfunc has this signature
	}
	logFetchError := func(_ context.Context, err error) {
		if ctx.Err() == nil {
			log.Warn("cannot fetch jwks_url; tokens with unknown keys count as missing", "error", err)
		}
	}
	set, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{cfg.JWKSURL}, keyfunc.Override{
		Client:                  &http.Client{Transport: keySetFilter{log}},
		HTTPTimeout:             keySetTimeout,
		RateLimitWaitMax:        keySetTimeout,
		RefreshInterval:         keySetRefreshInterval,
		RefreshUnknownKID:       rate.NewLimiter(rate.Every(keySetRetryInterval), 1),
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) { return logFetchError },
	})
	if err != nil {
		logFetchError(ctx, err)
		return nil, fmt.Errorf("key set: %w", err)
	}
	return set.Keyfunc, nil
}
