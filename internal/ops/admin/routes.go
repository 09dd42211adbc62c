package admin

import (
	"embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"
	"path"
	"strings"

	"gateway/internal/ops/metrics"
)

//go:embed ui
var ui embed.FS

// ErrorResponse is the body of a response whose status is not 200.
type ErrorResponse struct {
	Error string `json:"error"`
}

// History is the response of /api/history.
type History struct {
	Seconds []metrics.Second `json:"seconds"`
}

// responseBody lists the API's response types.
type responseBody interface {
	Status | Top | Lookup | History | Bans | KeyResponse | PurgeResponse | ErrorResponse | metrics.Reloads
}

func (s *Server) newRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", handleHealth)
	mux.Handle("GET /metrics", s.newPrometheusHandler())

	mux.HandleFunc("GET /api/status", s.handleStatus)
	mux.HandleFunc("GET /api/top", s.handleTop)
	mux.HandleFunc("GET /api/history", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, History{Seconds: s.sources.Metrics.History()})
	})
	mux.HandleFunc("POST /api/reload", s.handleReload)
	mux.HandleFunc("GET /api/bans", s.handleListBans)
	mux.HandleFunc("POST /api/ban", s.withKeyRequest(s.handleBan))
	mux.HandleFunc("POST /api/unban", s.withKeyRequest(s.handleUnban))
	mux.HandleFunc("POST /api/reset", s.withKeyRequest(s.handleReset))
	mux.HandleFunc("POST /api/lookup", s.withKeyRequest(s.handleLookup))
	mux.HandleFunc("POST /api/purge", s.handlePurge)

	// pprof's cmdline is omitted: flags may hold a URL with a password.
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)

	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, ui, "ui/index.html")
	})
	mux.Handle("GET /ui/{file}", http.FileServerFS(ui))
	return mux
}

func isDashboardFile(urlPath string) bool {
	return urlPath == "/" || strings.HasPrefix(path.Clean(urlPath), "/ui/")
}

// handleHealth is a liveness check. It ignores upstreams and the store, because
// restarting the gateway would not fix them.
func handleHealth(w http.ResponseWriter, _ *http.Request) {
	_, _ = fmt.Fprintln(w, "ok")
}

func (s *Server) handleReload(w http.ResponseWriter, _ *http.Request) {
	if err := s.sources.Reload(); err != nil {
		writeError(w, http.StatusUnprocessableEntity, err.Error())
		return
	}
	writeJSON(w, http.StatusOK, s.sources.Metrics.Snapshot().Reloads)
}

func writeError(w http.ResponseWriter, status int, message string) {
	writeJSON(w, status, ErrorResponse{Error: message})
}

func writeJSON[T responseBody](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has disconnected.
}
