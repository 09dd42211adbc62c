package admin

import (
	"crypto/hmac"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"strings"
)

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed ui/signin.html
var signInPage string

// credentials are the token and the two secrets that a browser is given in exchange for it.
//
// Browsers send a cookie to every port of its host, including the proxied site's, and on
// cross-site navigation. So cookieToken authorizes only the dashboard's static files, which hold
// no data. The API takes apiKey, which the page keeps in localStorage and sends as a header;
// that also prevents CSRF.
type credentials struct {
	token, cookieToken, apiKey string
}

func newCredentials(token string) *credentials {
	derive := func(purpose string) string {
		mac := hmac.New(sha256.New, []byte(token))
		mac.Write([]byte(purpose))
		return hex.EncodeToString(mac.Sum(nil))
	}
	return &credentials{token: token, cookieToken: derive("dashboard page"), apiKey: derive("dashboard api")}
}

// authenticateRequest is the middleware in front of the routes on the admin address.
func (s *Server) authenticateRequest(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")

	c, path := s.credentials.Load(), r.URL.Path
	switch {
	case path == "/healthz":
		header.Set("Connection", "close") // Unauthenticated clients must not exhaust maxConnections.
		handleHealth(w, r)
	case path == "/ui/style.css", path == "/ui/icon.svg": // for the sign-in page
		header.Set("Connection", "close")
		s.routes.ServeHTTP(w, r)
	case path == "/logout" && r.Method == http.MethodPost:
		header.Set("Connection", "close")
		http.SetCookie(w, &http.Cookie{Name: getCookieName(r), MaxAge: -1, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		w.WriteHeader(http.StatusNoContent)
	case path == "/login", path == "/" && (r.URL.Query().Has("token") || !c.isAuthorized(r)):
		c.signIn(w, r)
	case c.isAuthorized(r):
		s.routes.ServeHTTP(w, r)
	default:
		writeUnauthorized(w, "Bearer")
	}
}

func (c *credentials) isAuthorized(r *http.Request) bool {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		return equalConstantTime(bearer, c.token) || strings.HasPrefix(r.URL.Path, "/api/") && equalConstantTime(bearer, c.apiKey)
	}
	cookie, err := r.Cookie(getCookieName(r))
	return err == nil && isDashboardFile(r.URL.Path) && equalConstantTime(cookie.Value, c.cookieToken)
}

// signIn takes the token from the printed link, the sign-in form or a Basic password, and
// redirects to a URL without it. A fragment is never sent to any server.
func (c *credentials) signIn(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	r.Body = http.MaxBytesReader(w, r.Body, maxKeyRequestBytes)
	if !equalConstantTime(r.FormValue("token"), c.token) && !equalConstantTime(password, c.token) {
		writeSignInPage(w, r)
		return
	}
	http.SetCookie(w, &http.Cookie{Name: getCookieName(r), Value: c.cookieToken, HttpOnly: true, SameSite: http.SameSiteLaxMode})
	// Relative, so that it also works under another proxy's path prefix.
	w.Header().Set("Location", "./#key="+c.apiKey)
	w.WriteHeader(http.StatusSeeOther)
}

// writeSignInPage responds with a form to a browser, and with an error to any other client.
func writeSignInPage(w http.ResponseWriter, r *http.Request) {
	if !strings.Contains(r.Header.Get("Accept"), "text/html") {
		writeUnauthorized(w, "Basic")
		return
	}
	notice := ""
	if r.Method == http.MethodPost {
		notice = `<p class="notice bad" role="alert">That token is incorrect.</p>`
	} else if r.URL.Query().Has("token") {
		notice = `<p class="notice warn" role="alert">This link has expired. A generated token is valid until its gateway stops.</p>`
	}
	w.Header().Set("WWW-Authenticate", `Bearer realm="gateway admin"`) // Basic would open the browser's own prompt.
	w.Header().Set("Connection", "close")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(http.StatusUnauthorized)
	_, _ = io.WriteString(w, strings.Replace(signInPage, "<!-- notice -->", notice, 1))
}

// getCookieName includes the port, so that the dashboards of one host do not sign each other out.
func getCookieName(r *http.Request) string {
	_, port, _ := net.SplitHostPort(r.Host)
	return "gateway_dashboard_" + port
}

func writeUnauthorized(w http.ResponseWriter, scheme string) {
	w.Header().Set("WWW-Authenticate", scheme+` realm="gateway admin"`)
	w.Header().Set("Connection", "close")
	writeError(w, http.StatusUnauthorized,
		"the admin token is required: send it as a bearer token, or in a browser open the printed link or the sign-in page")
}

// equalConstantTime compares hashes, so that timing reveals neither the content nor the length of secret.
func equalConstantTime(actual, secret string) bool {
	a, b := sha256.Sum256([]byte(actual)), sha256.Sum256([]byte(secret))
	return hmac.Equal(a[:], b[:])
}
