package accesslog

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var errNoReader = errors.New("the pipe has no reader")

// output is the file or pipe behind a lineBuffer. Its methods may block; only interrupt may be called concurrently.
type output struct {
	path string // empty for standard output
	log  *slog.Logger
	ctx  context.Context
	// interrupt makes blocked and later writes to a named pipe fail.
	interrupt context.CancelFunc

	file                *os.File // nil until a named pipe has a reader
	unregisterInterrupt func() bool
	hasPartialLine      bool // the last write stopped in the middle of a line
	lastWriteFailed     bool
}

func openOutput(ctx context.Context, path string, log *slog.Logger) (*output, error) {
	o := &output{path: path, log: log}
	o.ctx, o.interrupt = context.WithCancel(ctx)
	if err := o.openFile(); err != nil {
		o.close()
		return nil, err
	}
	return o, nil
}

func (o *output) openFile() error {
	file, err := openPath(o.path)
	if errors.Is(err, errNoReader) {
		return nil
	}
	if err != nil {
		return err
	}
	o.closeFile()
	o.file = file
	o.unregisterInterrupt = context.AfterFunc(o.ctx, func() { _ = file.SetWriteDeadline(time.Now()) })
	return nil
}

func openPath(path string) (*os.File, error) {
	if path == "" || path == "/dev/stdout" {
		// Duplicate the descriptor, because Go terminates the process when descriptor 1 is a broken pipe.
		fd, err := unix.FcntlInt(uintptr(syscall.Stdout), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			return nil, os.NewSyscallError("dup", err)
		}
		return os.NewFile(uintptr(fd), "stdout"), nil
	}
	// Without O_NONBLOCK, opening a named pipe waits for a reader.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
	if errors.Is(err, syscall.ENXIO) {
		if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
			return nil, errNoReader
		}
	}
	return file, err
}

func (o *output) reopenFile() {
	if err := o.openFile(); err != nil {
		o.log.Error("cannot reopen the access log; keeping the old file", "error", err)
	}
}

// writeLines returns the suffix of lines that it could not write. It logs the first failure and the recovery.
func (o *output) writeLines(lines []byte) (unwritten []byte) {
	n, err := o.tryWrite(lines)
	switch {
	case err != nil && !o.lastWriteFailed:
		o.log.Error("cannot write the access log; dropping lines", "error", err)
	case err == nil && o.lastWriteFailed:
		o.log.Info("writing the access log succeeds again")
	}
	o.lastWriteFailed = err != nil
	return lines[n:]
}

func (o *output) tryWrite(lines []byte) (int, error) {
	if o.file == nil {
		if err := o.openFile(); err != nil || o.file == nil {
			return 0, errors.Join(errNoReader, err)
		}
	}
	if o.hasPartialLine {
		// Terminate the partial line, so that it does not corrupt the next one.
		if _, err := o.file.WriteString("\n"); err != nil {
			return 0, err
		}
	}
	n, err := o.file.Write(lines)
	o.hasPartialLine = n > 0 && lines[n-1] != '\n'
	return n, err
}

func (o *output) close() {
	o.closeFile()
	o.interrupt() // releases ctx
}

func (o *output) closeFile() {
	if o.file != nil {
		o.unregisterInterrupt()
		o.file.Close()
	}
}
