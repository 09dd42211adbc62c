package config

import (
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"gateway/internal/config/yamldecode"
	"gateway/limit"
)

const (
	defaultPrefix = "gateway"
	defaultSyncAt = 0.8
)

var (
	onFailureType = newEnumType[limit.OnFailure]("an on_failure mode", listEnumNames(limit.Deny))
	// Braces would form a Cluster hash tag, and * ? [ ] would change what SCAN finds.
	keyPrefixType = yamldecode.NewTextType(newRegexpParser(`[\w.:/-]{1,64}`, "is not a key prefix; use up to 64 letters, digits and _ . : / -"))
)

func declareRedis(r *Redis) yamldecode.Mapping {
	*r = Redis{Prefix: defaultPrefix, Timeout: limit.DefaultTimeout, SyncAt: defaultSyncAt}
	fields := declareStoreFields(&r.Prefix, &r.Timeout, &r.OnFailure)
	maps.Copy(fields, yamldecode.Fields{
		"url": yamldecode.NewTextType(parseRedisURL).Into(&r.URL).MarkSecret().
			Describe("A redis://, rediss:// or unix:// URL. With cluster or sentinel, it gives only credentials, database and TLS."),
		"cluster": yamldecode.NewTextType(parseHostPort).IntoList(&r.Cluster).RejectEmpty().
			Describe("Seed nodes of a Redis Cluster."),
		"sentinel": yamldecode.NewStructType(declareSentinel).Into(&r.Sentinel).
			Describe("Discover the master through Redis Sentinel."),
		"sync_at": fractionType.Into(&r.SyncAt).
			Describe("Fraction of a limit that gateways admit before they query Redis."),
	})
	return yamldecode.Mapping{Shorthand: "url", Fields: fields, Finish: func(s yamldecode.Section) {
		if s.Has("url") {
			s.RequireAtMostOne("cluster", "sentinel")
		} else {
			s.RequireExactlyOne("url", "cluster", "sentinel")
		}
	}}
}

// declareStoreFields returns the fields that Redis and memcached have in common.
func declareStoreFields(prefix *string, timeout *time.Duration, onFailure *limit.OnFailure) yamldecode.Fields {
	return yamldecode.Fields{
		"prefix":     keyPrefixType.Into(prefix).Describe("Key prefix. Gateways with the same prefix share counters."),
		"timeout":    durationType.Into(timeout).Describe("Timeout of one store command."),
		"on_failure": onFailureType.Into(onFailure).Describe("What limits admit while the store is unavailable."),
	}
}

func declareSentinel(s *Sentinel) yamldecode.Mapping {
	return yamldecode.Mapping{Fields: yamldecode.Fields{
		"master": stringType.Into(&s.Master).
			Describe("Name of the monitored master.").MarkRequired(),
		"addresses": yamldecode.NewTextType(parseHostPort).IntoList(&s.Addresses).RejectEmpty().
			Describe("Addresses of the Sentinels.").MarkRequired(),
		"username": stringType.Into(&s.Username).
			Describe("ACL user of the Sentinels, if it is not the one in url."),
		"password": stringType.Into(&s.Password).MarkSecret().
			Describe("Password of the Sentinels, if it is not the one in url."),
	}}
}

func parseRedisURL(text string) (string, error) {
	if address, err := parseHostPort(text); err == nil {
		return "redis://" + address, nil
	}
	// The library's own error would show the password.
	if _, err := redis.ParseURL(text); err != nil || !strings.Contains(text, ":/") {
		return "", errors.New("is not a Redis URL; write it like redis://:PASSWORD@host:6379/0, rediss://host or unix:///path, with special characters in the password percent-encoded")
	}
	return text, nil
}

func (l *loader) declareMemcached(m *Memcached) yamldecode.Mapping {
	*m = Memcached{Prefix: defaultPrefix, Timeout: limit.DefaultTimeout}
	addServer := func(server Server) { m.Addresses = append(m.Addresses, server.Address) }
	fields := declareStoreFields(&m.Prefix, &m.Timeout, &m.OnFailure)
	fields["addresses"] = yamldecode.NewTextType(l.parseServer).IntoListFunc(addServer).RejectEmpty().
		Describe("Memcached servers, as host:port or unix:PATH.").MarkRequired()
	return yamldecode.Mapping{Shorthand: "addresses", Fields: fields}
}
