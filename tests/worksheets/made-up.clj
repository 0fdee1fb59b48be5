(ns worksheet.made-up (:use [anglican core emit runtime] [gorilla-plot core]))

(def n 40)
(defn simulate [bias] (repeatedly n #(sample* (flip bias))))
(def tosses (simulate 0.7))
(bar-chart ["heads" "tails"] (vals (frequencies tosses)))

(let [hypotheses [0.3 0.7]]
  (def prior (categorical (zipmap hypotheses (repeat 1)))))

(defquery which-coin []
  (let [bias (sample prior)]
    (loop [[toss & more] tosses]
      (when (some? toss)
        (observe (flip bias) toss)
        (recur more)))
    (predict :heads (count (filter true? tosses)))
    (= bias 0.7)))

(defquery unfinished [] (let [x] (recur)))

(def guess (conditional which-coin :smc :number-of-particles 1000))
(histogram (repeatedly 1000 #(sample* (guess))))
