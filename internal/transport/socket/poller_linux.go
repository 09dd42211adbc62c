//go:build linux && (amd64 || arm64) && !portable

package socket

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"gateway/internal/syncutil"

	"golang.org/x/sys/unix"
)

// poller dispatches readiness events to sockets. Go's netpoller costs each socket four system calls, a
// finalizer and timers, and each wait a read that returns EAGAIN. This poller is a single epoll set,
// which is itself registered with the netpoller.
type poller struct {
	fd     int
	growMu sync.Mutex
	// pollDescs is indexed by descriptor. An entry is reused by the next socket with the same descriptor.
	pollDescs atomic.Pointer[[]*pollDesc]
}

type pollDesc struct {
	readWaiter, writeWaiter waiter
	peerClosed              atomic.Bool
}

// getSharedPoller returns the process-wide poller, which the first call creates.
var getSharedPoller = sync.OnceValues(func() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.SetNonblock(fd, true) // required for os.NewFile to use the netpoller
	}
	if err != nil {
		return nil, os.NewSyscallError("epoll_create", err)
	}
	raw, err := os.NewFile(uintptr(fd), "epoll").SyscallConn()
	if err != nil {
		return nil, err
	}
	p := &poller{fd: fd}
	p.pollDescs.Store(new([]*pollDesc))
	go func() { panic(raw.Read(p.dispatchEvents)) }() // Read calls dispatchEvents on each event, and never returns
	return p, nil
})

const (
	hangUpEvents = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	readEvents   = unix.EPOLLIN | hangUpEvents
	writeEvents  = unix.EPOLLOUT | unix.EPOLLHUP | unix.EPOLLERR
)

func (p *poller) dispatchEvents(uintptr) (isDone bool) {
	var events [128]unix.EpollEvent
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
		if errno != 0 {
			continue // only EINTR is possible
		}
		isBatched := n >= minBatchEventCount
		if isBatched {
			sharedBatcher.open()
		}
		descs := *p.pollDescs.Load()
		for _, event := range events[:n] {
			desc := descs[event.Fd]
			if event.Events&hangUpEvents != 0 {
				desc.peerClosed.Store(true)
			}
			if event.Events&readEvents != 0 {
				desc.readWaiter.notifier.Notify()
			}
			if event.Events&writeEvents != 0 {
				desc.writeWaiter.notifier.Notify()
			}
		}
		if isBatched {
			// A yield resumes after the goroutines that were just woken, or at the scheduler's periodic check of its global queue.
			runtime.Gosched()
			runtime.Gosched()
			sharedBatcher.closeAndFlush()
		}
		if int(n) < len(events) {
			return false
		}
	}
}

// acquirePollDesc returns the pollDesc for fd, cleared of the previous socket's events.
func (p *poller) acquirePollDesc(fd int) *pollDesc {
	if fd >= len(*p.pollDescs.Load()) {
		p.growMu.Lock()
		descs := *p.pollDescs.Load()
		for len(descs) <= fd {
			desc := new(pollDesc)
			desc.readWaiter.init()
			desc.writeWaiter.init()
			descs = append(descs, desc)
		}
		p.pollDescs.Store(&descs)
		p.growMu.Unlock()
	}
	desc := (*p.pollDescs.Load())[fd]
	desc.peerClosed.Store(false)
	select {
	case <-desc.readWaiter.notifier:
	default:
	}
	return desc
}

// setEvents adds fd to the epoll set or modifies its events. Closing fd removes it.
func (p *poller) setEvents(operation, fd int, events uint32) error {
	event := unix.EpollEvent{Events: events | unix.EPOLLET, Fd: int32(fd)}
	if _, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(p.fd), uintptr(operation), uintptr(fd), uintptr(unsafe.Pointer(&event)), 0, 0); errno != 0 {
		return os.NewSyscallError("epoll_ctl", errno)
	}
	return nil
}

// waiter blocks one goroutine until one direction of a socket is ready. Wakeups may be spurious, so
// the caller must retry its system call.
type waiter struct {
	notifier      syncutil.Notifier
	timer         *time.Timer
	timerDeadline atomic.Int64 // the monoTime at which timer fires, or noDeadline if it is stopped
}

func (w *waiter) init() {
	w.notifier, w.timer = syncutil.NewNotifier(), time.AfterFunc(time.Hour, w.onTimeout)
	w.timer.Stop()
}

// waitUntil waits for a notification, or returns false if deadline has passed. A timer that fires too
// early is left running, so extending a deadline costs nothing.
func (w *waiter) waitUntil(deadline monoTime) bool {
	if timerDeadline := monoTime(w.timerDeadline.Load()); deadline != noDeadline && (timerDeadline == noDeadline || timerDeadline > deadline) {
		now := monoNow()
		if deadline <= now {
			return false
		}
		w.timerDeadline.Store(int64(deadline))
		w.timer.Reset(time.Duration(deadline - now))
	}
	<-w.notifier
	return true
}

func (w *waiter) onTimeout() {
	w.timerDeadline.Store(int64(noDeadline))
	w.notifier.Notify()
}

// monoTime is a monotonic timestamp, in nanoseconds since processStart.
type monoTime int64

const noDeadline monoTime = 0

var processStart = time.Now()

func monoNow() monoTime { return monoTime(time.Since(processStart)) }

func toMonoTime(t time.Time) monoTime {
	if t.IsZero() {
		return noDeadline
	}
	return monoTime(t.Sub(processStart))
}
