manifest_version: "0.2"
package_id: text-stats
package_type: toolpack
name: Text statistics
publisher: roost
version: 1.0.0
summary: Counts the words of a text, and finds its long sentences.
tags: [text, writing]

capabilities:
  tools:
    - name: count_words
      capability_id: text_analysis
      description: Count the words and sentences of a text.
      entrypoint: text_stats.tool:count_words
      action_type: compute
      input_schema:
        type: object
        properties:
          text: {type: string}
        required: [text]
    - name: find_long_sentences
      capability_id: text_analysis
      description: List the sentences that have more than max_words words.
      entrypoint: text_stats.tool:find_long_sentences
      action_type: compute
      input_schema:
        type: object
        properties:
          text: {type: string}
          max_words: {type: integer, default: 20}
        required: [text]
    - name: format_report
      capability_id: text_analysis
      description: Put the results of the other two tools into words.
      entrypoint: text_stats.tool:format_report
      action_type: compute
      input_schema:
        type: object
        properties:
          counts: {type: object}
          long: {type: object}
        required: [counts, long]

permissions:
  network: {level: none}
  filesystem: {level: none}
  code_execution: {level: none}
