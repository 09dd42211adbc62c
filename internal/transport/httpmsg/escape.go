package httpmsg

import (
	"bytes"
	"encoding/hex"
)

// AppendUnescaped appends text with its percent escapes decoded. Like PHP, it
// keeps a malformed escape as it is, which wellFormed reports. dst may be text[:0].
func AppendUnescaped(dst, text []byte) (decoded []byte, wellFormed bool) {
	wellFormed = true
	for {
		percent := bytes.IndexByte(text, '%')
		if percent < 0 {
			return append(dst, text...), wellFormed
		}
		dst, text = append(dst, text[:percent]...), text[percent+1:]
		if c, ok := DecodeHexByte(text); ok {
			dst, text = append(dst, c), text[2:]
		} else {
			dst, wellFormed = append(dst, '%'), false
		}
	}
}

// DecodeHexByte reads the two hexadecimal digits that text starts with.
func DecodeHexByte(text []byte) (byte, bool) {
	if len(text) < 2 {
		return 0, false
	}
	var c [1]byte
	_, err := hex.Decode(c[:], text[:2])
	return c[0], err == nil
}

// UnescapeFormText decodes a name or a value of a query or a form, in place. "+" is a space.
func UnescapeFormText(text []byte) []byte {
	for i, c := range text {
		if c == '+' {
			text[i] = ' '
		}
	}
	text, _ = AppendUnescaped(text[:0], text)
	return text
}

// AppendPercentEscape appends c as "%" and two upper-case hexadecimal digits.
func AppendPercentEscape(dst []byte, c byte) []byte {
	const hexDigits = "0123456789ABCDEF"
	return append(dst, '%', hexDigits[c>>4], hexDigits[c&15])
}
