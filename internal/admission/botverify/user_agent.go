package botverify

import "bytes"

// searchEngine is a crawler whose addresses can be verified by DNS.
type searchEngine struct {
	userAgentMarkers [][]byte
	// hostSuffixes omit googleusercontent.com, which covers the applications of Google Cloud's customers.
	hostSuffixes []string
}

var searchEngines = []*searchEngine{
	{splitWords("Googlebot Google-InspectionTool AdsBot-Google Mediapartners-Google Storebot-Google"), []string{".googlebot.com.", ".google.com."}},
	{splitWords("bingbot adidxbot BingPreview"), []string{".search.msn.com."}},
	{splitWords("Applebot"), []string{".applebot.apple.com."}},
	{splitWords("yandex.com/bots YandexBot"), []string{".yandex.ru.", ".yandex.net.", ".yandex.com."}},
	{splitWords("Baiduspider"), []string{".baidu.com.", ".baidu.jp."}},
}

// aiCrawlerMarkers are the product tokens of crawlers that collect text for language models, or fetch pages for them.
var aiCrawlerMarkers = splitWords(`GPTBot ChatGPT-User OAI-SearchBot ClaudeBot Claude-User Claude-SearchBot Claude-Web anthropic-ai
	PerplexityBot Perplexity-User CCBot Bytespider TikTokSpider Amazonbot meta-externalagent meta-externalfetcher meta-webindexer
	FacebookBot Google-CloudVertexBot GoogleOther cohere-ai cohere-training-data-crawler Diffbot DuckAssistBot MistralAI-User
	AI2Bot Ai2Bot YouBot PanguBot Timpibot omgili ImagesiftBot img2dataset FirecrawlAgent Crawl4AI DeepSeekBot`)

func splitWords(text string) [][]byte { return bytes.Fields([]byte(text)) }

func containsAnyMarker(userAgent []byte, markers [][]byte) bool {
	for _, marker := range markers {
		if bytes.Contains(userAgent, marker) {
			return true
		}
	}
	return false
}

// IsAICrawler reports whether userAgent declares an AI crawler. The claim is not verified.
func IsAICrawler(userAgent []byte) bool { return containsAnyMarker(userAgent, aiCrawlerMarkers) }

// findClaimedEngine returns the search engine that userAgent claims to be, or nil.
func findClaimedEngine(userAgent []byte) *searchEngine {
	for _, engine := range searchEngines {
		if containsAnyMarker(userAgent, engine.userAgentMarkers) {
			return engine
		}
	}
	return nil
}
