package docroot

import (
	"path/filepath"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func TestLocateRecentNoticesANewFile(t *testing.T) {
	start := time.Unix(1_000_000, 0) // the start of a period of recentResolutionTTL
	for _, c := range []struct {
		path, createdFile string
		expectedKind      Kind
		expectedDelay     time.Duration
	}{
		{"/download", "download", File, 20 * time.Millisecond},
		{"/docs", "docs/index.html", AddSlash, 20 * time.Millisecond},
		{"/thumbnail.jpg", "thumbnail.jpg", File, 0},
	} {
		dir := createSite(t, "index.php")
		root := New(&config.Upstream{PHP: true, Root: dir})
		assertKind := func(elapsed time.Duration, expected Kind) {
			t.Helper()
			var target Target
			root.LocateRecent(&target, []byte(c.path), start.Add(elapsed))
			if target.Kind != expected || expected == Script && string(target.ScriptName) != "/index.php" {
				t.Errorf("%s after %v: got %s %s, expected %s", c.path, elapsed, target.Kind, target.ScriptName, expected)
			}
		}
		assertKind(0, Script)
		testenv.WriteFile(t, filepath.Join(dir, c.createdFile), "text")
		if c.expectedDelay > 0 {
			assertKind(c.expectedDelay-1, Script)
		}
		assertKind(c.expectedDelay, c.expectedKind)
	}
}
