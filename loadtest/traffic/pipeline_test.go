package traffic

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestPipelineChecksEveryStatusAcrossReads(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/missing" {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer server.Close()
	found, missing := FormatRequest("/", ""), FormatRequest("/missing", "")
	// Small buffers split the status lines at every offset.
	for bufferSize := statusCodeEnd; bufferSize < 100; bufferSize++ {
		conn, err := Dial(AnySource, server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		pipeline := &Pipeline{conn: conn, buffer: make([]byte, bufferSize)}
		if err := pipeline.SendBatch(slices.Repeat(found, 5), 5, http.StatusOK); err != nil {
			t.Errorf("bufferSize %d: %v", bufferSize, err)
		}
		if err := pipeline.SendBatch(slices.Concat(found, missing), 2, http.StatusOK); err == nil || !strings.Contains(err.Error(), "status 404") {
			t.Errorf("bufferSize %d: got error %v, expected one for status 404", bufferSize, err)
		}
		conn.Close()
	}
}
