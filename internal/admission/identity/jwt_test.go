package identity

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"gateway/internal/config"
)

var (
	secret = []byte("a secret that is long enough for tests")
	noon   = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
)

func signToken[K any](t testing.TB, method jwt.SigningMethod, key K, claims jwt.MapClaims) []byte {
	t.Helper()
	token := jwt.NewWithClaims(method, claims)
	token.Header["kid"] = claims["kid"]
	if claims["kid"] == nil {
		delete(token.Header, "kid")
	}
	text, err := token.SignedString(key)
	if err != nil {
		t.Fatal(err)
	}
	return []byte(text)
}

func newTestVerifier(t testing.TB, cfg config.JWT) *Verifier {
	tokens := NewVerifier(&cfg, slog.New(slog.DiscardHandler))
	t.Cleanup(tokens.Close)
	return tokens
}

func TestClaims(t *testing.T) {
	text := signToken(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"sub": 9007199254740993, "name": `"é"`, "org": map[string]bool{"paid": true}, "list": []int{1}})
	token := newTestVerifier(t, config.JWT{Secret: secret}).Verify(text, noon)
	for name, expected := range map[string]string{"sub": "9007199254740993", "name": `"é"`, "org.paid": "true", "list": "", "absent": ""} {
		if actual := token.GetClaim(name); actual != expected {
			t.Errorf("%s: got %q, expected %q", name, actual, expected)
		}
	}
}

func TestOnlyValidTokensVerify(t *testing.T) {
	tokens := newTestVerifier(t, config.JWT{Secret: secret, Issuer: "us", Audience: "api"})
	good := jwt.MapClaims{"iss": "us", "aud": []string{"api"}, "exp": noon.Unix() + 60}
	text := signToken(t, jwt.SigningMethodHS512, secret, good)
	if tokens.Verify(text, noon) == nil || tokens.Verify(text, noon.Add(59*time.Second)) == nil {
		t.Error("a valid token was rejected")
	}
	if tokens.Verify(text, noon.Add(time.Minute)) != nil {
		t.Error("the cache kept an expired token alive")
	}
	for description, text := range map[string][]byte{
		"another secret":   signToken(t, jwt.SigningMethodHS256, []byte("another"), good),
		"no signature":     signToken(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, good),
		"another issuer":   signToken(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"iss": "them", "aud": "api"}),
		"another audience": signToken(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"iss": "us", "aud": "web"}),
		"not valid yet":    signToken(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"iss": "us", "aud": "api", "nbf": noon.Unix() + 60}),
	} {
		if tokens.Verify(text, noon) != nil {
			t.Errorf("%s: verified", description)
		}
	}
}

func TestPublicKeys(t *testing.T) {
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	ecKey, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	edPublic, edKey, _ := ed25519.GenerateKey(rand.Reader)
	claims := jwt.MapClaims{"sub": "1"}
	texts := [][]byte{
		signToken(t, jwt.SigningMethodRS256, rsaKey, claims), signToken(t, jwt.SigningMethodES256, ecKey, claims),
		signToken(t, jwt.SigningMethodEdDSA, edKey, claims), signToken(t, jwt.SigningMethodHS256, []byte(edPublic), claims),
	}
	for i, cfg := range []config.JWT{{PublicKey: rsaKey.Public()}, {PublicKey: ecKey.Public()}, {PublicKey: edPublic}} {
		tokens := newTestVerifier(t, cfg)
		for j, text := range texts {
			if verified := tokens.Verify(text, noon) != nil; verified != (i == j) {
				t.Errorf("key %T, token %d: verified is %v", cfg.PublicKey, j, verified)
			}
		}
	}
}

func TestKeySetFollowsRotationButNotForgeries(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	var fetches atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","kid":"k%d","x":%q}]}`, fetches.Add(1), base64.RawURLEncoding.EncodeToString(public))
	}))
	defer server.Close()
	tokens := newTestVerifier(t, config.JWT{JWKSURL: server.URL})
	if fetches.Load() != 0 {
		t.Error("fetched before any token arrived")
	}
	for _, kid := range []string{"k1", "k2"} {
		if tokens.Verify(signToken(t, jwt.SigningMethodEdDSA, private, jwt.MapClaims{"kid": kid}), noon) == nil {
			t.Errorf("%s was rejected", kid)
		}
	}
	for i := range 20 {
		if tokens.Verify(signToken(t, jwt.SigningMethodEdDSA, private, jwt.MapClaims{"kid": fmt.Sprint("unknown", i)}), noon) != nil {
			t.Error("an unknown key verified")
		}
	}
	if actual := fetches.Load(); actual > 3 {
		t.Errorf("unknown keys caused %d fetches", actual)
	}
}

func BenchmarkToken(b *testing.B) {
	for _, size := range []int{100, 1000} {
		claims := jwt.MapClaims{"sub": "1", "padding": strings.Repeat("x", size)}
		for name, key := range map[string][]byte{"genuine": secret, "forged": []byte("another")} {
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				tokens, text := newTestVerifier(b, config.JWT{Secret: secret}), signToken(b, jwt.SigningMethodHS256, key, claims)
				b.ReportAllocs()
				for b.Loop() {
					tokens.Verify(text, noon)
				}
			})
		}
	}
}

func TestInvalidKeyDoesNotDisableKeySet(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"no modulus"},{"kty":"EC","kid":7},null,{"kty":"OKP","crv":"Ed25519","kid":"short","x":"AA"},`+
			`{"kty":"OKP","crv":"Ed25519","kid":"valid","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))
	}))
	defer server.Close()
	tokens := newTestVerifier(t, config.JWT{JWKSURL: server.URL})
	for kid, expected := range map[string]bool{"valid": true, "short": false} {
		if verified := tokens.Verify(signToken(t, jwt.SigningMethodEdDSA, private, jwt.MapClaims{"kid": kid}), noon) != nil; verified != expected {
			t.Errorf("key %q: verified is %v", kid, verified)
		}
	}
}

func TestNotBeforeHasLeeway(t *testing.T) {
	tokens := newTestVerifier(t, config.JWT{Secret: secret})
	for secondsAhead, expected := range map[int64]bool{1: true, 30: true, 31: false} {
		text := signToken(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"nbf": noon.Unix() + secondsAhead})
		if verified := tokens.Verify(text, noon) != nil; verified != expected {
			t.Errorf("nbf %d s ahead: verified is %v", secondsAhead, verified)
		}
	}
}
