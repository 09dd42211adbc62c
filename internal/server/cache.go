package server

import (
	"strings"
	"unicode/utf8"

	"gateway/internal/backend/httpcache"
	"gateway/internal/config"
	"gateway/internal/ops/admin"
	"gateway/internal/storage/memcachestore"
	"gateway/internal/storage/purgelog"
	"gateway/internal/storage/redisstore"
)

// configureCache applies cfg to the response cache, and returns its rules. If no route
// uses the cache, it returns nil and releases the cache's memory and connections.
func (s *Server) configureCache(cfg *config.Config) *httpcache.Rules {
	cache := s.handler.Cache
	if !cfg.UsesCache() {
		s.closeCache()
		return nil
	}
	cache.Configure(s.limitCacheSize(cfg.Cache))
	if !cache.IsReplicating() {
		if sharedLog, err := openPurgeLog(cfg); err != nil {
			s.Log.Error("cache purges will not reach the other gateways", "error", err)
		} else if sharedLog != nil {
			cache.StartReplication(sharedLog, s.stateDirectory, s.Log)
		}
	}
	return httpcache.NewRules(cfg)
}

// limitCacheSize keeps the cache from taking the memory that connections are allowed.
func (s *Server) limitCacheSize(settings config.Cache) config.Cache {
	limit := getMemoryLimit()
	if maxBytes := (limit.totalBytes - limit.getConnectionBytes()) / 2; settings.Size > maxBytes {
		s.Log.Warn("cache.size is reduced to fit the memory that the process may use", "bytes", maxBytes)
		settings.Size, settings.MaxObject = maxBytes, min(settings.MaxObject, maxBytes/2)
	}
	return settings
}

// openPurgeLog returns nil without a shared store.
func openPurgeLog(cfg *config.Config) (purgelog.Log, error) {
	switch {
	case cfg.Redis != nil:
		return redisstore.OpenPurgeLog(*cfg.Redis)
	case cfg.Memcached != nil:
		return memcachestore.OpenPurgeLog(*cfg.Memcached)
	}
	return nil, nil
}

// forwardPurgesToSuccessor makes the writes that this process still serves after a restart purge the successor's
// cache. sequence is from before the successor started. A shared store does the same through its log.
func (s *Server) forwardPurgesToSuccessor(sequence uint64) {
	cache := s.handler.Cache
	if !cache.IsEnabled() || cache.IsReplicating() {
		return
	}
	successor := admin.NewClient(s.controlSockets.control.Addr().String())
	cache.StartForwarding(sequence, func(purge httpcache.Purge) {
		if _, err := successor.Purge(buildPurgeRequest(purge)); err != nil {
			s.handler.Log.Warn("cannot forward a cache purge to the new process", "error", err)
		}
	})
}

// buildPurgeRequest returns a request that selects at least what purge does.
func buildPurgeRequest(purge httpcache.Purge) admin.PurgeRequest {
	url := "http://" + purge.Host + purge.Value
	_, err := new(httpcache.Rules).NewURLPurge(httpcache.PurgePrefix, url)
	switch isExact := err == nil && utf8.ValidString(url) && !strings.Contains(url, "#"); {
	case isExact && purge.Kind == httpcache.PurgeURL:
		return admin.PurgeRequest{URLs: []string{url}}
	case isExact && purge.Kind == httpcache.PurgePrefix:
		return admin.PurgeRequest{Prefixes: []string{url}}
	}
	return admin.PurgeRequest{All: true}
}

func (s *Server) closeCache() {
	s.handler.Cache.StopReplication()
	s.handler.Cache.Close()
}
