package testenv

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/net/dns/dnsmessage"
)

// DNSRecord is a PTR record, and unless IsReverseOnly the matching A or AAAA record. Host ends in a dot.
type DNSRecord struct {
	Address, Host string
	IsReverseOnly bool
}

// DNSServer is an authoritative DNS server on a loopback UDP port.
type DNSServer struct {
	Addr string
	// IsFailing makes every answer SERVFAIL.
	IsFailing atomic.Bool

	records []DNSRecord
}

// StartDNS serves records until the test ends. Any other name is NXDOMAIN.
func StartDNS(t T, records ...DNSRecord) *DNSServer {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	server := &DNSServer{Addr: conn.LocalAddr().String(), records: records}
	go func() {
		buffer := make([]byte, 1500)
		for {
			size, peer, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if message.Unpack(buffer[:size]) == nil && len(message.Questions) == 1 {
				server.fillResponse(&message)
				response, _ := message.Pack()
				_, _ = conn.WriteTo(response, peer)
			}
		}
	}()
	return server
}

func (s *DNSServer) fillResponse(message *dnsmessage.Message) {
	question := message.Questions[0]
	message.Response, message.Authoritative, message.RCode, message.Additionals = true, true, dnsmessage.RCodeNameError, nil
	if s.IsFailing.Load() {
		message.RCode = dnsmessage.RCodeServerFailure
		return
	}
	for _, record := range s.records {
		address := netip.MustParseAddr(record.Address)
		var body dnsmessage.ResourceBody
		switch name := question.Name.String(); {
		case name == formatReverseName(address):
			body = &dnsmessage.PTRResource{PTR: dnsmessage.MustNewName(record.Host)}
		case name != record.Host || record.IsReverseOnly:
			continue
		case question.Type == dnsmessage.TypeA && address.Is4():
			body = &dnsmessage.AResource{A: address.As4()}
		case question.Type == dnsmessage.TypeAAAA && address.Is6():
			body = &dnsmessage.AAAAResource{AAAA: address.As16()}
		}
		if message.RCode = dnsmessage.RCodeSuccess; body != nil {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: body})
		}
	}
}

func formatReverseName(address netip.Addr) (name string) {
	for _, octet := range slices.Backward(address.AsSlice()) {
		if address.Is4() {
			name += fmt.Sprintf("%d.", octet)
		} else {
			name += fmt.Sprintf("%x.%x.", octet&15, octet>>4)
		}
	}
	if address.Is4() {
		return name + "in-addr.arpa."
	}
	return name + "ip6.arpa."
}
