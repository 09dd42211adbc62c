package http1client

// maxChunkFraming bounds the bytes between the data of two chunks, and the trailers.
const maxChunkFraming = 16 << 10

type chunkState uint8

const (
	atSize chunkState = iota
	inSize
	afterSize
	inExtension
	atSizeLF
	inData
	atDataCR
	atDataLF
	atTrailer
	inTrailer
	atTrailerLF
	atLastLF
	chunksDone
	chunksInvalid
)

// chunkDecoder reads the chunked coding (RFC 9112, section 7.1), however it is
// split across reads. It drops extensions and trailers.
type chunkDecoder struct {
	state          chunkState
	remainingBytes int64 // of the current chunk
	framingBytes   int   // since the last data byte
}

// decodeInPlace moves the chunk data in input to its front, and returns that length.
// hasExcessData reports that input continues past the end of the body.
func (d *chunkDecoder) decodeInPlace(input []byte) (dataLength int, hasExcessData bool, err error) {
	rest := input
	for len(rest) > 0 && d.state != chunksDone {
		if d.state == inData {
			n := copy(input[dataLength:], rest[:min(int64(len(rest)), d.remainingBytes)])
			dataLength, rest, d.remainingBytes = dataLength+n, rest[n:], d.remainingBytes-int64(n)
			if d.remainingBytes == 0 {
				d.state, d.framingBytes = atDataCR, 0
			}
			continue
		}
		d.state, rest = d.getNextState(rest[0]), rest[1:]
		if d.framingBytes++; d.state == chunksInvalid || d.framingBytes > maxChunkFraming {
			return dataLength, false, ErrChunkedEncoding
		}
	}
	return dataLength, len(rest) > 0, nil
}

func (d *chunkDecoder) getNextState(c byte) chunkState {
	switch d.state {
	case atSize, inSize, afterSize:
		return d.getNextSizeState(c)
	case inExtension:
		return skipLine(c, inExtension, atSizeLF)
	case atSizeLF:
		if d.remainingBytes == 0 {
			return expectByte(c, '\n', atTrailer)
		}
		return expectByte(c, '\n', inData)
	case atDataCR:
		return expectByte(c, '\r', atDataLF)
	case atDataLF:
		return expectByte(c, '\n', atSize)
	case atTrailer:
		return skipLine(c, inTrailer, atLastLF)
	case inTrailer:
		return skipLine(c, inTrailer, atTrailerLF)
	case atTrailerLF:
		return expectByte(c, '\n', atTrailer)
	case atLastLF:
		return expectByte(c, '\n', chunksDone)
	default:
		return chunksInvalid
	}
}

func (d *chunkDecoder) getNextSizeState(c byte) chunkState {
	digit, isDigit := parseHexDigit(c)
	switch {
	case isDigit && d.state != afterSize && d.remainingBytes < 1<<56:
		d.remainingBytes = d.remainingBytes<<4 | digit
		return inSize
	case d.state == atSize:
		return chunksInvalid
	case c == ' ' || c == '\t':
		return afterSize
	case c == ';':
		return inExtension
	}
	return expectByte(c, '\r', atSizeLF)
}

func parseHexDigit(c byte) (value int64, ok bool) {
	if c >= '0' && c <= '9' {
		return int64(c - '0'), true
	}
	c |= 'a' - 'A'
	return int64(c-'a') + 10, c >= 'a' && c <= 'f'
}

func expectByte(c, expected byte, nextState chunkState) chunkState {
	if c != expected {
		return chunksInvalid
	}
	return nextState
}

func skipLine(c byte, lineState, endState chunkState) chunkState {
	switch c {
	case '\r':
		return endState
	case '\n':
		return chunksInvalid
	}
	return lineState
}
