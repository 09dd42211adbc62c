package identity

import (
	"crypto/sha256"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/config"
	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
	"gateway/localcache"
)

const (
	userHeader, tierHeader = "X-Gateway-User", "X-Gateway-Tier"

	sessionTTL = time.Hour
	// sessionRefreshInterval avoids a cache write for every response that repeats what is stored.
	sessionRefreshInterval = 10 * time.Second
	// maxSessionCookies bounds the cookies of one request that a name prefix may select.
	maxSessionCookies = 16
	// minSuffixSessionLength excludes other cookies that a name suffix selects, such as has_session=1,
	// whose value would bind one user to every client.
	minSuffixSessionLength = 32

	sessionCacheBytes   = 64 << 20
	sessionCacheEntries = 200_000
)

// User is what the application last reported about a session. The zero value is an unknown session.
type User struct {
	Name, Tier string
	updatedAt  time.Time
}

// Sessions maps sessions to users. The zero value is ready. It is safe for concurrent use, and must be closed.
type Sessions struct {
	createOnce sync.Once
	cache      atomic.Pointer[localcache.Cache[User]] // nil until an application names a user
}

// Close stops the cache's goroutines.
func (s *Sessions) Close() {
	if cache := s.cache.Load(); cache != nil {
		cache.Close()
	}
}

// SessionRequest is the part of a request that identifies its sessions. It stops allocating when reused.
type SessionRequest struct {
	// VirtualHost is part of each cache key, so that one site cannot set the users of another's sessions.
	VirtualHost string
	Source      config.Session
	Header      httpmsg.Header

	hash      [sha256.Size]byte
	hashInput []byte
}

// FindUser returns the user of the first known session in the request.
func (s *Sessions) FindUser(request *SessionRequest, now time.Time) User {
	if s.cache.Load() == nil {
		return User{}
	}
	for key := range request.listSessionKeys() {
		if user := s.loadUser(key, now); !user.updatedAt.IsZero() {
			return user
		}
	}
	return User{}
}

// NamesUser reports whether a response has X-Gateway-User or X-Gateway-Tier.
func NamesUser(response httpmsg.Header) bool {
	return response.Has(userHeader) || response.Has(tierHeader)
}

// RecordUser binds those headers of a response to the session.
func (s *Sessions) RecordUser(request *SessionRequest, response httpmsg.Header, now time.Time) {
	s.createOnce.Do(func() { s.cache.Store(localcache.NewCache[User](sessionCacheBytes, sessionCacheEntries)) })
	hasName, hasTier := response.Has(userHeader), response.Has(tierHeader)
	user := s.FindUser(request, now)
	if name := response.Get(userHeader); hasName && (len(name) == 0 || string(name) != user.Name) {
		user = User{Name: string(name)}
	}
	if tier := response.Get(tierHeader); hasTier && string(tier) != user.Tier {
		user.Tier = string(tier)
	}
	user.updatedAt = now

	if request.Source.Kind == config.KeyCookie {
		if newSession := request.getCookieName().FindResponseValue(response, now); request.isSessionID(newSession) {
			s.storeUser(request.hashSession(newSession), user)
			// Against session fixation, a login does not apply to the old session ID. A logout does.
			if user.Name != "" || user.Tier != "" {
				return
			}
		}
	}
	for key := range request.listSessionKeys() {
		s.storeUser(key, user)
	}
}

func (s *Sessions) loadUser(key []byte, now time.Time) User {
	if user, ok := s.cache.Load().Get(key); ok && now.Sub(user.updatedAt) < sessionTTL {
		return user
	}
	return User{}
}

func (s *Sessions) storeUser(key []byte, user User) {
	stored := s.loadUser(key, user.updatedAt)
	isUnchanged := stored.Name == user.Name && stored.Tier == user.Tier
	switch {
	case isUnchanged && (stored.updatedAt.IsZero() || user.updatedAt.Sub(stored.updatedAt) < sessionRefreshInterval):
	case user.Name == "" && user.Tier == "":
		s.cache.Load().Delete(key)
	default:
		s.cache.Load().Set(key, user, int64(len(user.Name)+len(user.Tier)), sessionTTL)
	}
}

// hashSession returns the cache key of a session ID, valid until the next call. The ID is a secret, so it is not stored.
func (r *SessionRequest) hashSession(sessionID []byte) []byte {
	r.hashInput = append(append(r.hashInput[:0], r.VirtualHost...), 0)
	r.hashInput, _ = httpmsg.AppendUnescaped(r.hashInput, sessionID)
	r.hash = sha256.Sum256(r.hashInput)
	return r.hash[:]
}

// listSessionKeys yields the cache keys of the request's sessions.
func (r *SessionRequest) listSessionKeys() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if r.Source.Kind == config.KeyCookie {
			cookieCount := 0
			for value := range r.getCookieName().FindRequestValues(r.Header) {
				if cookieCount++; cookieCount > maxSessionCookies || r.isSessionID(value) && !yield(r.hashSession(value)) {
					return
				}
			}
			return
		}
		// With conflicting values, the request has no session.
		value, _ := r.Header.GetBearerToken()
		if r.Source.Kind == config.KeyHeader {
			value, _ = r.Header.GetUnique(r.Source.Name)
		}
		if len(value) > 0 {
			yield(r.hashSession(value))
		}
	}
}

func (r *SessionRequest) isSessionID(cookieValue []byte) bool {
	return len(cookieValue) >= minSuffixSessionLength || len(cookieValue) > 0 && !r.Source.Suffix
}

func (r *SessionRequest) getCookieName() phpparam.CookieName {
	return phpparam.CookieName{Name: r.Source.Name, Prefix: r.Source.Prefix, Suffix: r.Source.Suffix}
}
