package purgelog

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"gateway/internal/syncutil"
)

// A marker is an empty file in Options.StateDirectory that exists while a process has unpublished records. Each
// process has its own, because after a restart the old and the new process use the directory concurrently.
const (
	markerPrefix = "purges.pending-"
	// markerScanInterval is how soon the marker of a process that is draining after a restart is adopted.
	markerScanInterval = time.Second
)

func (r *Replicator) getMarkerPath() string {
	return filepath.Join(r.StateDirectory, markerPrefix+r.origin)
}

// createMarker requires r.mutex. It is called for each record, since another process may have adopted the marker.
func (r *Replicator) createMarker() {
	if r.StateDirectory == "" {
		return
	}
	err := os.WriteFile(r.getMarkerPath(), nil, 0o600)
	if err != nil && !r.isMarkerFailing {
		r.Logger.Warn("cannot write to state_dir; cache purges are lost if the gateway stops before they are published", "error", err)
	}
	r.isMarkerFailing = err != nil
}

// removeMarker requires r.mutex.
func (r *Replicator) removeMarker() {
	if r.StateDirectory != "" {
		_ = os.Remove(r.getMarkerPath()) // a remaining marker causes only a redundant purge
	}
}

// adoptMarkers purges everything, on every gateway, if another process has unpublished records.
func (r *Replicator) adoptMarkers() {
	entries, _ := os.ReadDir(r.StateDirectory) // createMarker reports an unusable directory
	for _, entry := range entries {
		if origin, isMarker := strings.CutPrefix(entry.Name(), markerPrefix); !isMarker || origin == r.origin {
			continue
		}
		// The rename is atomic, so a marker exists even if this process is killed here.
		r.mutex.Lock()
		err := os.Rename(filepath.Join(r.StateDirectory, entry.Name()), r.getMarkerPath())
		if err == nil {
			r.enqueueRecord("")
		}
		r.mutex.Unlock()
		if err == nil {
			r.Logger.Warn("a previous process has unpublished cache purges; purging the whole cache on every gateway")
			r.Apply("")
		}
	}
}

func (r *Replicator) scanForMarkers(ctx context.Context) {
	for syncutil.Sleep(ctx, markerScanInterval) {
		r.adoptMarkers()
	}
}
