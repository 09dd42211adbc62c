package server

import (
	"os"
	"slices"
	"time"

	"gateway/internal/config"
)

// watchInterval is how often --watch polls. Unlike inotify, polling follows
// renames and replaced symlinks, which is how editors and Kubernetes save.
const watchInterval = 100 * time.Millisecond

// fileWatcher reloads when files have changed and then stayed unchanged
// for one poll, so that a partly written file is not read.
type fileWatcher struct {
	listFiles func() []string
	reload    func() error

	files []string
	// The state of files at the last reload and at the last poll; nil for a missing file.
	loadedInfos, polledInfos []os.FileInfo
}

func newFileWatcher(listFiles func() []string, reload func() error) *fileWatcher {
	w := &fileWatcher{listFiles: listFiles, reload: reload}
	w.updateFileList(time.Now())
	return w
}

func (w *fileWatcher) pollFiles() {
	// File times come from a coarse clock, which may lag by a scheduler tick.
	readAt, infos := time.Now().Add(-watchInterval/4), statFiles(w.files)
	if slices.EqualFunc(infos, w.polledInfos, isSameVersion) && !slices.EqualFunc(infos, w.loadedInfos, isSameVersion) {
		w.loadedInfos = infos
		_ = w.reload() // it logs the result
	}
	w.polledInfos = infos
	w.updateFileList(readAt)
}

func (w *fileWatcher) updateFileList(readAt time.Time) {
	files := w.listFiles()
	if slices.Equal(files, w.files) {
		return
	}
	// A file that was watched before keeps its state, so that a change during the reload is not missed.
	// A new one counts as changed if it was written after readAt, for the same reason.
	infos := statFiles(files)
	for i, file := range files {
		if index := slices.Index(w.files, file); index >= 0 {
			infos[i] = w.loadedInfos[index]
		} else if infos[i] != nil && infos[i].ModTime().After(readAt) {
			infos[i] = nil
		}
	}
	w.files, w.loadedInfos, w.polledInfos = files, infos, infos
}

// getWatchedFiles returns the files that the last attempt to load the config depended on.
func (s *Server) getWatchedFiles() []string { return *s.watchedFiles.Load() }

// setWatchedFiles takes the results of config.Load. The files of a failed attempt
// are watched too, so that creating a missing one triggers a reload.
func (s *Server) setWatchedFiles(cfg *config.Config, err error) {
	if err == nil {
		s.watchedFiles.Store(&cfg.Files)
	} else if files := config.ListFilesOfError(err); len(files) > 0 {
		s.watchedFiles.Store(&files)
	}
}

func statFiles(files []string) []os.FileInfo {
	infos := make([]os.FileInfo, len(files))
	for i, file := range files {
		infos[i], _ = os.Stat(file)
	}
	return infos
}

func isSameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	// The mode is compared so that making an unreadable file readable triggers a reload.
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}
