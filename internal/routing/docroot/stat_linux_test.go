//go:build amd64 || arm64

package docroot

import (
	"testing"

	"gateway/internal/config"
)

func TestTypicalPathsAllocateNothing(t *testing.T) {
	dir := createSampleSite(t)
	link := createSite(t) + "/current"
	replaceSymlink(t, link, dir)
	for _, dir := range []string{dir, link} {
		root := New(&config.Upstream{PHP: true, Root: dir})
		for name, path := range typicalPaths {
			var target Target
			requested := []byte(path)
			allocations := testing.AllocsPerRun(200, func() {
				root.Locate(&target, requested)
				requireNoError(t, root.Resolve(&target))
			})
			if allocations != 0 {
				t.Errorf("%s under %s: %v allocations", name, dir, allocations)
			}
		}
	}
}
