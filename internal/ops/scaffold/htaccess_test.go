package scaffold

import (
	"strings"
	"testing"

	"gateway/internal/config"
)

func TestHtaccessInTheRootSelectsAll(t *testing.T) {
	for filename, expected := range map[string]config.HtaccessMode{".htaccess": config.HtaccessAll, "uploads/.htaccess": config.HtaccessAccess} {
		var text strings.Builder
		if err := renderConfig(&text, ":8080", site{Root: createProject(t, "index.php", filename), Index: "index.php"}, nil); err != nil {
			t.Fatal(err)
		}
		if actual := mustParseConfig(t, text.String()).Upstreams[0].Htaccess; actual != expected {
			t.Errorf("%s: got mode %d, expected %d", filename, actual, expected)
		}
	}
}
