package replay

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"gateway/internal/ops/accesslog"
)

// A source is a log with the record that comes next from it.
type source struct {
	name   string
	reader *accesslog.Reader
	next   *accesslog.Record // nil at the end
}

// mergeLogs delivers the records of all logs, always taking the earliest of their next ones.
func mergeLogs(logs []Log, report *Report, deliver func(*accesslog.Record)) error {
	sources, err := openSources(logs, report)
	if err != nil {
		return err
	}
	for len(sources) > 0 {
		first := sources[0]
		deliver(first.next)
		if err := first.readNext(report); err != nil {
			return err
		}
		if first.next == nil {
			sources = slices.Delete(sources, 0, 1)
			continue
		}
		for i := 1; i < len(sources) && sources[i].next.Time.Before(first.next.Time); i++ {
			sources[i-1], sources[i] = sources[i], first
		}
	}
	return nil
}

// openSources returns the logs that hold a request, the earliest first.
func openSources(logs []Log, report *Report) ([]*source, error) {
	var sources []*source
	for _, log := range logs {
		reader, err := accesslog.NewReader(log)
		if err != nil {
			return nil, wrapReadError(log.Name, err)
		}
		s := &source{name: log.Name, reader: reader}
		if err := s.readNext(report); err != nil {
			return nil, err
		}
		if s.next != nil {
			sources = append(sources, s)
		}
	}
	slices.SortStableFunc(sources, func(a, b *source) int { return a.next.Time.Compare(b.next.Time) })
	return sources, nil
}

func (s *source) readNext(report *Report) error {
	s.next = recordPool.Get()
	for {
		err := s.reader.Read(s.next)
		if err == nil {
			return nil
		}
		if errors.Is(err, io.EOF) {
			s.next = nil
			return nil
		}
		lineErr, ok := errors.AsType[*accesslog.LineError](err)
		if !ok {
			return wrapReadError(s.name, err)
		}
		report.addSkippedLine(s.name, lineErr)
	}
}

func wrapReadError(name string, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s: the gzip file is truncated; to replay the part that is there, pipe it through zcat", name)
	}
	return fmt.Errorf("%s: %w", name, err)
}
