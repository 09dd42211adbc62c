package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"gateway/internal/ops/metrics"
)

// DefaultTopCount is the default of the max parameter of /api/top.
const DefaultTopCount = 10

// Top is the response of /api/top.
type Top struct{ metrics.Top }

// GetTop returns up to maxCount paths, clients, networks and user agents, ranked by worker time.
func (c Client) GetTop(maxCount int) (Top, error) {
	return callAPI[Top](c, http.MethodGet, "top?max="+strconv.Itoa(maxCount), nil)
}

func (s *Server) handleTop(w http.ResponseWriter, r *http.Request) {
	text := r.URL.Query().Get("max")
	maxCount, err := strconv.Atoi(cmp.Or(text, strconv.Itoa(DefaultTopCount)))
	if err != nil || maxCount < 1 || maxCount > metrics.MaxTopCount {
		writeError(w, http.StatusBadRequest, fmt.Sprintf("max is %q; expected an integer from 1 to %d", text, metrics.MaxTopCount))
		return
	}
	writeJSON(w, http.StatusOK, Top{s.sources.Metrics.GetTop(maxCount)})
}

// FormatText returns the rankings as the top command prints them.
func (t Top) FormatText() string {
	if t.Requests == 0 {
		return "No request has used a worker in the last minute.\n"
	}
	return strings.Join([]string{
		fmt.Sprintf("Worker time in the last minute: %.1f s. Requests that used a worker: %s.\n", t.WorkerSeconds, formatCount(t.Requests)),
		formatRanking("PATH", t.Paths), formatRanking("CLIENT", t.Clients),
		formatRanking("NETWORK", t.Networks), formatRanking("USER AGENT", t.UserAgents),
	}, "\n")
}

func formatRanking(title string, entries []metrics.TopEntry) string {
	rows := [][]string{{"SHARE", "WORKER TIME", "REQUESTS", "MEAN", title}}
	for _, e := range entries {
		mean := time.Duration(e.WorkerSeconds / float64(e.Requests) * float64(time.Second))
		rows = append(rows, []string{
			fmt.Sprintf("%.1f%%", 100*e.Share), fmt.Sprintf("%.2f s", e.WorkerSeconds), formatCount(e.Requests),
			fmt.Sprintf("%.1f ms", toMilliseconds(mean)), cmp.Or(e.Host+e.Name, "(none)"),
		})
	}
	return formatTable(rows...)
}
