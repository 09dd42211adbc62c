package server

import (
	"io"
	"time"

	"gateway/internal/config"
	"gateway/internal/storage/memcachestore"
	"gateway/internal/storage/redisstore"
	"gateway/internal/storage/statefile"
	"gateway/limit"
)

// openLimiter creates the limiter, with the shared store that cfg names.
func (s *Server) openLimiter(cfg *config.Config) error {
	options := limit.Options{MaxKeys: cfg.MaxKeys, Log: s.Log}
	var err error
	switch {
	case cfg.Redis != nil:
		options.Timeout = cfg.Redis.Timeout
		options.Store, err = redisstore.Open(*cfg.Redis, s.Log)
	case cfg.Memcached != nil:
		options.Timeout = cfg.Memcached.Timeout
		options.Store, err = memcachestore.Open(*cfg.Memcached)
	}
	if err != nil {
		return err
	}
	s.limiter = limit.New(options)
	s.secretStore, _ = options.Store.(secretStore)
	return nil
}

// storeConnection is the connection to a shared store, without the defaults that are copied into limits.
type storeConnection struct {
	name      string // empty if there is none
	redis     config.Redis
	memcached config.Memcached
}

func getStoreConnection(cfg *config.Config) (s storeConnection) {
	switch {
	case cfg.Redis != nil:
		s.name, s.redis = "redis", *cfg.Redis
		s.redis.SyncAt, s.redis.OnFailure = 0, 0
	case cfg.Memcached != nil:
		s.name, s.memcached = "memcached", *cfg.Memcached
		s.memcached.OnFailure = 0
	}
	return s
}

// restoreCounters loads the counters and bans from state_dir.
func (s *Server) restoreCounters() error {
	if s.stateDirectory == "" {
		return nil
	}
	return statefile.Load(s.stateDirectory, s.limiter, time.Now(), s.Log)
}

// importCounters is restoreCounters for a process that takes over from a running one.
func (s *Server) importCounters(r io.Reader) error { return statefile.Import(r, s.limiter, time.Now()) }

// startSavingCounters writes changes to state_dir until exportCounters or closeCounters.
func (s *Server) startSavingCounters() {
	if s.stateDirectory != "" {
		s.counterSaver.Store(statefile.StartSaver(s.stateDirectory, s.limiter, time.Now, s.Log))
	}
}

// exportCounters leaves state_dir to a successor, and writes the input of its importCounters.
// If the successor fails, call startSavingCounters.
func (s *Server) exportCounters(w io.Writer) error {
	if saver := s.counterSaver.Swap(nil); saver != nil {
		if err := saver.Suspend(); err != nil {
			s.Log.Error("cannot save the counters", "error", err)
		}
	}
	return statefile.Export(w, s.limiter, time.Now())
}

// closeCounters reports all usage to the shared store, and then saves the final state.
func (s *Server) closeCounters() error {
	s.limiter.Close()
	if saver := s.counterSaver.Swap(nil); saver != nil {
		return saver.Close()
	}
	return nil
}
