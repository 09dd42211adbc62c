package server

import (
	"errors"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"gateway/internal/config"
	"gateway/internal/transport/socket"
)

// listenerSet has the listeners for clients, in the config's order.
type listenerSet []*listener

type listener struct {
	*socket.Listener
	address   string // as configured
	isTLS     atomic.Bool
	isServing bool
}

func listClientAddresses(cfg *config.Config) []string {
	if cfg.TLS == nil {
		return cfg.Listen
	}
	return slices.Concat(cfg.Listen, cfg.TLS.Listen)
}

// bindListeners returns a listener for each address in cfg, reusing those in current.
func (current listenerSet) bindListeners(cfg *config.Config) (listenerSet, error) {
	addresses := listClientAddresses(cfg)
	var bound listenerSet
	for _, address := range addresses {
		index := slices.IndexFunc(current, func(l *listener) bool { return l.address == address && !slices.Contains(bound, l) })
		if index >= 0 {
			bound = append(bound, current[index])
			continue
		}
		opened, err := current.openSocket(address, addresses)
		if err != nil {
			bound.closeAllExcept(current)
			return nil, err
		}
		bound = append(bound, &listener{Listener: opened, address: address})
	}
	return bound, nil
}

// openSocket listens on address. The port may belong to listeners that are not in
// configured and so are about to close, as when 127.0.0.1:80 changes to :80.
func (current listenerSet) openSocket(address string, configured []string) (*socket.Listener, error) {
	opened, err := socket.Listen(address)
	_, port, _ := net.SplitHostPort(address)
	for _, old := range current {
		if errors.Is(err, syscall.EADDRINUSE) && strconv.Itoa(int(old.Addr().Port())) == port && !slices.Contains(configured, old.address) {
			opened, err = socket.ListenSharingPort(address, old.Listener)
		}
	}
	return opened, err
}

func (current listenerSet) closeAllExcept(kept listenerSet) {
	for _, l := range current {
		if !slices.Contains(kept, l) {
			_ = l.Close()
		}
	}
}

func (current listenerSet) formatURLs() []string {
	urls := make([]string, len(current))
	for i, l := range current {
		scheme := "http://"
		if l.isTLS.Load() {
			scheme = "https://"
		}
		urls[i] = scheme + l.Addr().String()
	}
	return urls
}
