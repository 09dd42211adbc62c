package server

import (
	"errors"
	"fmt"
	"reflect"

	"gateway/internal/config"
)

// Reload reads the config file again, and logs the result. After an error the old config stays in use.
func (s *Server) Reload() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler.AccessLog.Reopen() // log rotation must work even while the config is invalid
	err := s.reloadConfig()
	s.handler.Metrics.RecordReload(err)
	if err != nil {
		s.Log.Error("reload failed; the old config stays in use", "error", err)
		return err
	}
	s.Log.Info("reloaded")
	return nil
}

func (s *Server) reloadConfig() error {
	old := s.config.Load()
	switch {
	case s.isStopping:
		return errors.New("the gateway is stopping")
	case old.Path == "":
		return errors.New("the gateway runs from flags, so it has no file to read")
	}
	cfg, err := config.Load(old.Path)
	s.setWatchedFiles(cfg, err)
	if err != nil {
		return err
	}
	if name := findRestartOnlyChange(old, cfg); name != "" {
		return fmt.Errorf("%s: %s cannot change while the gateway runs; run \"gateway restart\", or undo that change", cfg.Path, name)
	}
	plan, err := s.preparePlan(cfg)
	if err != nil {
		return err
	}
	// The admin listener is the last step that can fail, and a failure leaves it unchanged.
	if err := s.listenAdmin(cfg); err != nil {
		s.abortPlan(plan)
		return err
	}
	s.commitPlan(plan)
	s.startAccepting()
	return nil
}

// findRestartOnlyChange names a changed setting that determines where counters are stored, if there is one.
func findRestartOnlyChange(old, cfg *config.Config) string {
	switch {
	case !reflect.DeepEqual(getStoreConnection(old), getStoreConnection(cfg)):
		return "the connection to redis or memcached"
	case old.MaxKeys != cfg.MaxKeys:
		return "max_keys"
	case old.StateDir != cfg.StateDir:
		return "state_dir"
	}
	return ""
}
