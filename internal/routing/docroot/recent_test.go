package docroot

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func TestResolveRecentNoticesADeploy(t *testing.T) {
	dir := testenv.CreateSite(t, map[string]string{"first/index.php": "", "second/index.php": ""})
	link, start := filepath.Join(dir, "current"), time.Now()
	root := New(&config.Upstream{PHP: true, Root: link})
	for _, step := range []struct {
		release  string
		elapsed  time.Duration
		expected string
	}{{"first", 0, "first"}, {"second", recentResolutionTTL - 1, "first"}, {"second", recentResolutionTTL, "second"}} {
		_ = os.Remove(link) // it is missing at first
		if err := os.Symlink(step.release, link); err != nil {
			t.Fatal(err)
		}
		var target Target
		root.Locate(&target, []byte("/page"))
		if err := root.ResolveRecent(&target, start.Add(step.elapsed)); err != nil || !strings.HasSuffix(string(target.ScriptFilename), step.expected+"/index.php") {
			t.Errorf("after %v: got %s and %v, expected the release %s", step.elapsed, target.ScriptFilename, err, step.expected)
		}
	}
}
