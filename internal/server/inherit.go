package server

import (
	"fmt"
	"net"
	"slices"

	"gateway/internal/config"
	"gateway/internal/server/handover"
	"gateway/internal/transport/socket"
)

// adoptListeners makes the sockets from the predecessor or from systemd the current listeners,
// so that the first plan keeps those that cfg names and closes the others.
func (s *Server) adoptListeners(cfg *config.Config) error {
	inherited := &s.Process.Inherited
	if err := assignActivatedSockets(inherited.Files, cfg); err != nil {
		return err
	}
	for file := inherited.TakeFile(handover.RoleListener); file.Handle != nil; file = inherited.TakeFile(handover.RoleListener) {
		tcpListener, err := adoptListener[*net.TCPListener](file.Handle)
		if err != nil {
			return err
		}
		adopted, err := socket.NewListener(tcpListener)
		if err != nil {
			return err
		}
		s.listeners = append(s.listeners, &listener{Listener: adopted, address: file.Address})
	}
	return nil
}

// assignActivatedSockets gives each socket from systemd the role and address of the setting that it matches.
func assignActivatedSockets(files []handover.File, cfg *config.Config) error {
	var unassigned []handover.File
	for _, address := range listClientAddresses(cfg) {
		unassigned = append(unassigned, handover.File{Role: handover.RoleListener, Address: address})
	}
	if cfg.Admin != nil {
		unassigned = append(unassigned, handover.File{Role: handover.RoleAdmin, Address: cfg.Admin.Listen})
	}
	for i, file := range files {
		if file.Role != handover.RoleActivated {
			continue
		}
		listener, err := net.FileListener(file.Handle)
		if err != nil {
			return fmt.Errorf("socket activation: %w", err)
		}
		_ = listener.Close()
		index := slices.IndexFunc(unassigned, func(setting handover.File) bool { return coversAddress(setting.Address, listener.Addr()) })
		if index < 0 {
			return fmt.Errorf("socket activation: %s matches no address in listen, tls.listen or admin; each socket needs an address of its own there", listener.Addr())
		}
		files[i].Role, files[i].Address = unassigned[index].Role, unassigned[index].Address
		unassigned = slices.Delete(unassigned, index, index+1)
	}
	return nil
}

// coversAddress reports whether a listener on configured would accept the connections to bound.
func coversAddress(configured string, bound net.Addr) bool {
	resolved, err := net.ResolveTCPAddr("tcp", configured)
	tcp, isTCP := bound.(*net.TCPAddr)
	return err == nil && isTCP && resolved.Port == tcp.Port && (resolved.IP == nil || resolved.IP.IsUnspecified() || resolved.IP.Equal(tcp.IP))
}

// adoptAdminListener serves the admin listener in manifest, if cfg still has its address.
func (s *Server) adoptAdminListener(cfg *config.Config, manifest *handover.Manifest) error {
	file := manifest.TakeFile(handover.RoleAdmin)
	if file.Handle == nil || cfg.Admin == nil || cfg.Admin.Listen != file.Address {
		_ = file.Handle.Close()
		s.admin.Resume(manifest.AdminToken, nil, config.Admin{})
		return nil
	}
	listener, err := adoptListener[net.Listener](file.Handle)
	if err == nil {
		s.admin.Resume(manifest.AdminToken, listener, *cfg.Admin)
	}
	return err
}

// loadCounters takes the counters and bans from the predecessor, or else from state_dir.
func (s *Server) loadCounters() error {
	if !s.Process.HasPredecessor() {
		return s.restoreCounters()
	}
	counters, err := s.Process.RequestCounters()
	if err == nil {
		err = s.importCounters(counters)
	}
	if err != nil {
		return fmt.Errorf("importing the counters of the running gateway: %w", err)
	}
	return nil
}
