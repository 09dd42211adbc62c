package server

import (
	"errors"
	"fmt"
	"time"

	"gateway/internal/server/handover"
	"gateway/limit"
)

// Restart replaces this process with the binary now at its path, and logs the result. After an
// error this process keeps serving. Otherwise Replaced is closed, and the caller of Start must call Stop.
func (s *Server) Restart() (handover.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping {
		return handover.Result{}, errors.New("the gateway is stopping, or another restart has just replaced it")
	}
	purgeSequence := s.handler.Cache.GetPurgeSequence()
	successor, err := s.handOverState()
	if err != nil {
		s.Log.Error("restart failed; this process keeps serving", "error", err)
		return handover.Result{}, fmt.Errorf("restart failed, and the old process keeps serving: %w", err)
	}
	if err := successor.Commit(); err != nil {
		s.Log.Warn("cannot report the new process to the service manager", "error", err)
	}
	s.forwardPurgesToSuccessor(purgeSequence)
	close(s.replaced)
	s.isStopping = true
	s.listeners.closeAllExcept(nil)
	_ = s.stateLock.Close() // the successor has its own copy, which a stop must release
	s.Log.Info("restarted", "pid", successor.PID, "version", successor.Version)
	return handover.Result{PID: successor.PID, Version: successor.Version}, nil
}

// Replaced is closed once Restart has succeeded.
func (s *Server) Replaced() <-chan struct{} { return s.replaced }

func (s *Server) isReplaced() bool {
	select {
	case <-s.replaced:
		return true
	default:
		return false
	}
}

// ApplyCall charges or refunds for a request that a replaced process is still serving.
func (s *Server) ApplyCall(call limit.Call) limit.Call { return s.limiter.ApplyCall(time.Now(), call) }

// handOverState returns a successor that is ready, or undoes its steps.
func (s *Server) handOverState() (*handover.Successor, error) {
	manifest, err := s.buildManifest()
	defer manifest.CloseFiles()
	if err != nil {
		return nil, err
	}
	successor, err := s.Process.StartSuccessor(*manifest)
	if err != nil {
		return nil, err
	}

	// Nothing may change the counters and bans after their export. Admin
	// connections wait in the backlog, and charges wait for isDecided.
	s.admin.Close()
	isDecided := make(chan struct{})
	defer close(isDecided)
	s.limiter.StartForwarding(handover.NewCallSender(s.controlSockets.restart.Addr().String(), func() error {
		<-isDecided
		return err
	}))
	if err = successor.SendCounters(s.exportCounters); err != nil {
		successor.Abort()
		s.limiter.StopForwarding()
		s.startSavingCounters()
		return nil, errors.Join(err, s.adoptAdminListener(s.config.Load(), manifest), s.serveControlAPI())
	}
	_ = s.controlSockets.restart.Close() // so that the calls reach the successor
	return successor, nil
}

func (s *Server) buildManifest() (*handover.Manifest, error) {
	manifest := &handover.Manifest{AdminToken: s.admin.GetGeneratedToken(), ChallengeKeys: s.policyState.Challenges.ListKeys()}
	errs := []error{
		manifest.AddFile(handover.RoleControl, "", s.controlSockets.control),
		manifest.AddFile(handover.RoleRestart, "", s.controlSockets.restart),
	}
	for _, l := range s.listeners {
		handle, err := l.DuplicateFile()
		manifest.Files, errs = append(manifest.Files, handover.File{Role: handover.RoleListener, Address: l.address, Handle: handle}), append(errs, err)
	}
	if listener, address := s.admin.GetListener(); listener != nil {
		errs = append(errs, manifest.AddFile(handover.RoleAdmin, address, listener))
	}
	if s.stateLock != nil {
		errs = append(errs, manifest.AddFile(handover.RoleStateLock, "", s.stateLock))
	}
	return manifest, errors.Join(errs...)
}
