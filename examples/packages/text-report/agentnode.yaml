manifest_version: "0.2"
package_id: text-report
package_type: agent
name: Text report
publisher: roost
version: 1.0.0
summary: Reports on the length of a text and of its sentences.
tags: [text, writing]

agent:
  goal: Send this pipeline a text. It counts the words.
  tool_access:
    allowed_packages: [text-stats]
  orchestration:
    mode: sequential
    steps:
      - name: counts
        tool: text-stats:count_words
        input_mapping: {text: $input.goal}
      - name: long
        tool: text-stats:find_long_sentences
        input_mapping: {text: $input.goal, max_words: 15}
      - name: report
        tool: text-stats:format_report
        input_mapping: {counts: $steps.counts, long: $steps.long}
